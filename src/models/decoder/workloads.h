#pragma once

#include <cstdint>
#include <vector>

#include "models/common/workload.h"
#include "models/decoder/network.h"

namespace warploom {

struct DecoderWorkloadSizes {
  std::int64_t prompt_tokens = 128;
  std::int64_t new_tokens = 32;    ///< In each round of "token".
  std::int64_t cached_tokens = 0;  ///< What the cache holds when a round of "token" starts.
  int batch = 1;
  bool reuse = false, quantize_cache = false;
};

/// "prompt", into an empty cache, and "token", which runs one step and chooses the next token.
/// With a `batch` above 1, also whole chats: "one_chat", and that many threads' "chats" and
/// "sampled_chats", which draw from the whole vocabulary with a top-p.
///
/// With `reuse`, also "repeated_prompt", which has a few more tokens after one that is cached, and
/// replies that copy from their prompt: in long runs with speculation and without, and in runs so
/// short that every guess is wrong.
std::vector<Workload> decoder_workloads(const DecoderNetwork& network, const Device& device,
                                        Precision precision,
                                        const DecoderWorkloadSizes& sizes = {});

}  // namespace warploom
