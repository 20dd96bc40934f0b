#include "text/stages.h"

#include "base/fail.h"
#include "text/byte_level.h"
#include "text/pattern.h"

namespace warploom::text {
namespace {

Pattern gpt2_words() {
  // PCRE2's \s also takes U+180E, which Unicode and the reference no longer count as a space.
  return Pattern(fmt::format(
      R"('(?:[stmd]|re|ve|ll)| ?\p{{L}}+| ?\p{{N}}+| ?[^{0}\p{{L}}\p{{N}}]+|[{0}]+(?![^{0}])|[{0}]+)",
      R"(\t-\r\x{85}\p{Z})"));
}

[[noreturn]] void refuse(const Config& stage, std::string_view role) {
  fail(ErrorKind::unsupported, "{}: the {} \"{}\" is not supported; only byte-level BPE is",
       stage.origin(), role, stage.string("type", "none"));
}

/// The stage under `key`, or the members of a "Sequence" there, which lists them under `plural`.
std::vector<Config> listed(const Config& parent, std::string_view key, std::string_view plural) {
  if (!parent.contains(key)) return {};
  const Config stage = parent.object(key);
  return stage.string("type") == "Sequence" ? stage.objects(plural) : std::vector{stage};
}

Stage read_pre_tokenizer(const Config& stage) {
  if (stage.string("type") == "ByteLevel") {
    return byte_level_stage(stage.boolean("add_prefix_space", true),
                            stage.boolean("use_regex", true));
  }
  refuse(stage, "pre-tokenizer");
}

}  // namespace

Stage byte_level_stage(bool add_prefix_space, bool split_words) {
  return [=, pattern = gpt2_words()](const std::string& piece) {
    const std::string text = add_prefix_space && !piece.starts_with(' ') ? " " + piece : piece;
    if (!split_words) return std::vector{spell_bytes(text)};
    std::vector<std::string> words;
    for (const std::string_view word : pattern.split(text)) words.push_back(spell_bytes(word));
    return words;
  };
}

std::vector<Stage> read_stages(const Config& tokenizer) {
  std::vector<Stage> stages;
  for (const Config& stage : listed(tokenizer, "normalizer", "normalizers")) {
    refuse(stage, "normalizer");
  }
  for (const Config& stage : listed(tokenizer, "pre_tokenizer", "pretokenizers")) {
    stages.push_back(read_pre_tokenizer(stage));
  }
  const std::vector<Config> decoders = listed(tokenizer, "decoder", "decoders");
  for (const Config& stage : decoders) {
    if (stage.string("type") != "ByteLevel") refuse(stage, "decoder");
  }
  if (stages.empty() || decoders.size() != 1) {
    fail(ErrorKind::unsupported,
         "{} needs a ByteLevel pre-tokenizer and one ByteLevel decoder; only byte-level BPE is "
         "supported",
         tokenizer.origin());
  }
  return stages;
}

std::vector<std::string> run_stages(const std::vector<Stage>& stages, std::string text) {
  std::vector<std::string> pieces{std::move(text)};
  for (const Stage& stage : stages) {
    std::vector<std::string> results;
    for (const std::string& piece : pieces) {
      for (std::string& result : stage(piece)) results.push_back(std::move(result));
    }
    pieces = std::move(results);
  }
  return pieces;
}

}  // namespace warploom::text
