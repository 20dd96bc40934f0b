#pragma once

#include "generate/engine.h"
#include "generate/sampler.h"
#include "models/decoder/defaults.h"
#include "text/reply_format.h"

namespace warploom::decoder {

/// One call, on the caller's thread: hands the prompt, which must be shorter than `context`, to the
/// engine, and makes text of its tokens as they come. `constraint` may be null.
Generation generate_reply(generate::Engine& engine, std::int64_t context,
                          const Tokenizer& tokenizer, const Defaults& defaults,
                          std::vector<TokenId> prompt, std::vector<generate::Insert> inserts,
                          const text::ReplyFormat& format, const GenerateOptions& options,
                          std::shared_ptr<generate::LogitRule> constraint);

}  // namespace warploom::decoder
