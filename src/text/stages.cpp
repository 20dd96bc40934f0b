#include "text/stages.h"

#include "base/fail.h"
#include "text/byte_level.h"
#include "text/limits.h"
#include "text/pattern.h"
#include "text/tables.h"
#include "text/unicode.h"

namespace warploom::text {
namespace {

using Emit = PreTokenizer::Emit;

/// Pre-tokenizers call one another, so their number must not be the file's to choose.
constexpr std::size_t max_stages = 64;

constexpr std::size_t max_frame_tokens = 1024;

Normalizer::Step read_normalizer(const Config& stage) {
  const std::string type = stage.string("type");
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    return [composed = type.ends_with('C'), compatible = type[2] == 'K'](std::string_view text) {
      return normal_form(text, composed, compatible);
    };
  }
  if (type == "Lowercase") return lower_case;
  if (type == "Prepend") {
    return [prefix = stage.string("prepend")](std::string_view text) {
      return text.empty() ? std::string() : prefix + std::string(text);
    };
  }
  if (type == "Replace") {
    return [pattern = Pattern::read(stage), content = stage.string("content")](
               std::string_view text) { return pattern.replace(text, content); };
  }
  if (type == "Strip") {
    return [left = stage.boolean("strip_left"),
            right = stage.boolean("strip_right")](std::string_view text) {
      if (left) text = trim_start(text);
      return std::string(right ? trim_end(text) : text);
    };
  }
  refuse_stage(stage, "normalizer");
}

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
  if (type == "Digits") {
    const bool apart = stage.boolean("individual_digits", false);
    return split_step(Pattern::regex(R"(\p{N})"),
                      apart ? Behaviour::isolated : Behaviour::contiguous);
  }
  refuse_stage(stage, "pre-tokenizer");
}

Frame read_template(const Config& stage) {
  Frame frame;
  int texts = 0;
  for (const Config& item : stage.objects("single")) {
    if (item.contains("Sequence")) {
      ++texts;
      continue;
    }
    const std::string name = item.object("SpecialToken").string("id");
    for (const std::int64_t id : stage.object("special_tokens").object(name).integers("ids")) {
      (texts == 0 ? frame.before : frame.after).push_back(checked_id(id, name, stage.origin()));
    }
    if (frame.before.size() + frame.after.size() > max_frame_tokens) {
      fail(ErrorKind::unsupported, "{}: the post-processor adds more than {} tokens",
           stage.origin(), max_frame_tokens);
    }
  }
  if (texts != 1) {
    fail(ErrorKind::unsupported, "{}: the post-processor must place the text once, not {} times",
         stage.origin(), texts);
  }
  return frame;
}

/// read_outline has left only the id of each.
Frame read_cls_and_sep(const Config& stage) {
  const auto id = [&](const char* key) {
    return checked_id(stage.integer(key), key, stage.origin());
  };
  return {{id("cls")}, {id("sep")}};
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

Normalizer::Normalizer(const Config& tokenizer) {
  for (const Config& stage : listed_stages(tokenizer, "normalizer", "normalizers")) {
    steps_.push_back(read_normalizer(stage));
  }
}

std::string Normalizer::operator()(std::string_view text) const {
  std::string result(text);
  for (const Step& step : steps_) {
    result = step(result);
    check_growth(text.size(), result.size());
  }
  return result;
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

Frame read_post_processor(const Config& tokenizer) {
  Frame frame;
  for (const Config& stage : listed_stages(tokenizer, "post_processor", "processors")) {
    const std::string type = stage.string("type");
    if (type == "ByteLevel") continue;  // It adjusts offsets, and leaves the ids alone.
    const bool is_template = type == "TemplateProcessing";
    if (!is_template && type != "RobertaProcessing") refuse_stage(stage, "post-processor");
    const Frame outer = is_template ? read_template(stage) : read_cls_and_sep(stage);
    frame.before.insert(frame.before.begin(), outer.before.begin(), outer.before.end());
    frame.after.insert(frame.after.end(), outer.after.begin(), outer.after.end());
  }
  return frame;
}

}  // namespace warploom::text
