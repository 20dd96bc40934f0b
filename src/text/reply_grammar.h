#pragma once

#include <functional>
#include <optional>

#include "text/grammar.h"
#include "text/reply_format.h"

namespace warploom::text {

/// For a whole reply: any reasoning, and then an answer that matches `answer`, if that is given, or
/// calls with arguments that match their tools' schemas. Nothing if a reply is free, as it is
/// unless there is such an answer, a call that is needed, or a strict tool.
std::optional<GrammarMatcher> reply_matcher(const std::function<GrammarCompiler&()>& compiler,
                                            const Tokenizer& tokenizer, const ReplyFormat& format,
                                            const std::optional<GrammarSource>& answer);

}  // namespace warploom::text
