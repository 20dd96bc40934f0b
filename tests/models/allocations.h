#pragma once

#include <cstddef>

namespace warploom::test {

/// How often operator new has been called, on any thread.
std::size_t allocation_count();

}  // namespace warploom::test
