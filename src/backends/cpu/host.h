#pragma once

// Facts about the processor.

#include <cstddef>
#include <string>

namespace warploom::cpu {

std::string cpu_name();

/// The size of one core's L2 cache, or a cautious guess.
std::size_t l2_cache_bytes();

}  // namespace warploom::cpu
