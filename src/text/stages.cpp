#include "text/stages.h"

#include "base/fail.h"
#include "text/byte_level.h"
#include "text/limits.h"
#include "text/pattern.h"

namespace warploom::text {
namespace {

using Emit = PreTokenizer::Emit;

/// Pre-tokenizers call one another, so their number must not be the file's to choose.
constexpr std::size_t max_stages = 64;

/// Unicode's, and the symbols of ASCII.
constexpr std::string_view punctuation = R"(\p{P}$+<=>^`|~)";

/// What becomes of the matches where a text is split.
enum class Behaviour { removed, isolated, merged_with_previous, merged_with_next, contiguous };

Behaviour read_behaviour(const Config& stage) {
  const std::string name = stage.string("behavior");
  if (name == "Removed") return Behaviour::removed;
  if (name == "Isolated") return Behaviour::isolated;
  if (name == "MergedWithPrevious") return Behaviour::merged_with_previous;
  if (name == "MergedWithNext") return Behaviour::merged_with_next;
  if (name == "Contiguous") return Behaviour::contiguous;
  fail(ErrorKind::unsupported, "{}: the split behaviour \"{}\" is not supported", stage.origin(),
       name);
}

/// Whether two neighbouring stretches stay in one word, given which of them match.
bool stay_together(Behaviour behaviour, bool left, bool right) {
  switch (behaviour) {
    case Behaviour::merged_with_previous: return !left && right;
    case Behaviour::merged_with_next: return left && !right;
    case Behaviour::contiguous: return left == right;
    default: return false;
  }
}

PreTokenizer::Step split_step(const Pattern& pattern, Behaviour behaviour, bool invert = false) {
  return [=](std::string_view piece, bool /*opens*/, const Emit& emit) {
    const std::vector<Pattern::Stretch> stretches = pattern.split(piece);
    const auto matches = [&](std::size_t at) { return stretches[at].matches != invert; };
    for (std::size_t at = 0; at < stretches.size(); ++at) {
      if (behaviour == Behaviour::removed && matches(at)) continue;
      const char* const start = stretches[at].text.data();
      while (at + 1 < stretches.size() && stay_together(behaviour, matches(at), matches(at + 1))) {
        ++at;
      }
      emit({start, stretches[at].text.data() + stretches[at].text.size()});
    }
  };
}

/// Keeps the matches, and drops what lies between them.
PreTokenizer::Step words_step(std::string_view word) {
  return split_step(Pattern::regex(word), Behaviour::removed, true);
}

/// Cuts text into words as GPT-2 does, and spells their bytes.
PreTokenizer::Step byte_level_step(const Config& stage) {
  const Pattern words =
      Pattern::regex(R"('(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)");
  return [words, prefixes = stage.boolean("add_prefix_space", true),
          splits = stage.boolean("use_regex", true)](std::string_view piece, bool /*opens*/,
                                                     const Emit& emit) {
    const std::string text = (prefixes && !piece.starts_with(' ') ? " " : "") + std::string(piece);
    if (!splits) return emit(spell_bytes(text));
    for (const Pattern::Stretch& word : words.split(text)) emit(spell_bytes(word.text));
  };
}

/// Makes spaces visible as SentencePiece does, and may start a word at each.
PreTokenizer::Step metaspace_step(const Config& stage) {
  const std::string mark = stage.string("replacement");
  const bool prepends = prepends_space(stage);
  const bool only_first = stage.string("prepend_scheme", "always") == "first";
  const bool splits = stage.boolean("split", true);
  return [=, space = Pattern::literal(" "),
          split = split_step(Pattern::literal(mark), Behaviour::merged_with_next)](
             std::string_view piece, bool opens, const Emit& emit) {
    std::string text = space.replace(piece, mark);
    if (prepends && (opens || !only_first) && !text.starts_with(mark)) text.insert(0, mark);
    return splits ? split(text, opens, emit) : emit(text);
  };
}

PreTokenizer::Step read_pre_tokenizer(const Config& stage) {
  const std::string type = stage.string("type");
  if (type == "ByteLevel") return byte_level_step(stage);
  if (type == "Metaspace") return metaspace_step(stage);
  if (type == "Split") {
    return split_step(Pattern::read(stage), read_behaviour(stage), stage.boolean("invert", false));
  }
  if (type == "WhitespaceSplit") return words_step(R"(\S+)");
  if (type == "Whitespace") return words_step(R"([\w\p{M}\p{Pc}]+|[^\w\p{M}\p{Pc}\s]+)");
  if (type == "BertPreTokenizer") return words_step(fmt::format(R"([{0}]|[^\s{0}]+)", punctuation));
  if (type == "Punctuation") {
    return split_step(Pattern::regex(fmt::format("[{}]", punctuation)),
                      stage.contains("behavior") ? read_behaviour(stage) : Behaviour::isolated);
  }
  if (type == "Digits") {
    const bool apart = stage.boolean("individual_digits", false);
    return split_step(Pattern::regex(R"(\p{N})"),
                      apart ? Behaviour::isolated : Behaviour::contiguous);
  }
  refuse_stage(stage, "pre-tokenizer");
}

}  // namespace

std::vector<Config> listed_stages(const Config& parent, std::string_view key,
                                  std::string_view plural) {
  std::vector<Config> stages;
  const std::function<void(const Config&)> add = [&](const Config& stage) {
    if (stage.string("type") != "Sequence") return stages.push_back(stage);
    for (const Config& member : stage.objects(plural)) add(member);
  };
  if (parent.contains(key)) add(parent.object(key));
  if (stages.size() > max_stages) {
    fail(ErrorKind::unsupported, "{}: \"{}\" has more than {} stages", parent.origin(), key,
         max_stages);
  }
  return stages;
}

void refuse_stage(const Config& stage, std::string_view role) {
  fail(ErrorKind::unsupported, "{}: the {} \"{}\" is not supported", stage.origin(), role,
       stage.string("type"));
}

bool prepends_space(const Config& metaspace) {
  const std::string scheme = metaspace.string("prepend_scheme", "always");
  if (scheme != "always" && scheme != "first" && scheme != "never") {
    fail(ErrorKind::unsupported, "{}: the prepend scheme \"{}\" is not supported",
         metaspace.origin(), scheme);
  }
  return scheme != "never" && metaspace.boolean("add_prefix_space", true);
}

PreTokenizer::PreTokenizer(const Config& tokenizer) {
  for (const Config& stage : listed_stages(tokenizer, "pre_tokenizer", "pretokenizers")) {
    steps_.push_back(read_pre_tokenizer(stage));
    spells_bytes_ |= stage.string("type") == "ByteLevel";
  }
}

void PreTokenizer::operator()(std::string_view piece, bool opens, const Emit& emit) const {
  std::vector<std::size_t> bytes_seen(steps_.size() + 1);
  run_from(0, piece, opens, emit, bytes_seen);
}

void PreTokenizer::run_from(std::size_t step, std::string_view piece, bool opens, const Emit& emit,
                            std::vector<std::size_t>& bytes_seen) const {
  if (piece.empty()) return;
  bytes_seen[step] += piece.size();
  check_growth(bytes_seen[0], bytes_seen[step]);
  if (step == steps_.size()) return emit(piece);
  steps_[step](piece, opens, [&, first = opens](std::string_view word) mutable {
    run_from(step + 1, word, first, emit, bytes_seen);
    first = first && word.empty();
  });
}

}  // namespace warploom::text
