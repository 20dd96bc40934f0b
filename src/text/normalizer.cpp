#include "text/normalizer.h"

#include <algorithm>
#include <array>

#include "base/base64.h"
#include "text/character_map.h"
#include "text/limits.h"
#include "text/pattern.h"
#include "text/stages.h"
#include "text/unicode.h"

namespace warploom::text {
namespace {

/// Drops the characters whose general category starts so.
std::string without(std::string_view text, std::string_view category) {
  std::string kept;
  for (Character next{}; !text.empty(); text.remove_prefix(next.length)) {
    next = first_character(text);
    if (!category_of(next.code).starts_with(category)) kept += text.substr(0, next.length);
  }
  return kept;
}

/// The blocks of CJK ideographs that BERT's tokenizer knows.
bool is_ideograph(char32_t code) {
  constexpr auto blocks = std::to_array<std::array<char32_t, 2>>({{0x3400, 0x4DBF},
                                                                  {0x4E00, 0x9FFF},
                                                                  {0xF900, 0xFAFF},
                                                                  {0x20000, 0x2A6DF},
                                                                  {0x2A700, 0x2B81F},
                                                                  {0x2B920, 0x2CEAF},
                                                                  {0x2F800, 0x2FA1F}});
  return std::ranges::any_of(blocks,
                             [&](auto block) { return code >= block[0] && code <= block[1]; });
}

bool is_invisible(char32_t code) {
  const std::string_view category = category_of(code);
  const bool is_break = code == '\t' || code == '\n' || code == '\r';
  return code == 0xFFFD || (category[0] == 'C' && category != "Cn" && !is_break);
}

Normalizer::Step bert_step(const Config& stage) {
  const bool cleans = stage.boolean("clean_text", true), lowers = stage.boolean("lowercase", true);
  const bool parts_ideographs = stage.boolean("handle_chinese_chars", true);
  const bool strips_accents = stage.boolean("strip_accents", lowers);
  return [=](std::string_view text) {
    std::string result;
    for (Character next{}; !text.empty(); text.remove_prefix(next.length)) {
      next = first_character(text);
      if (cleans && is_invisible(next.code)) continue;
      const std::string_view margin = parts_ideographs && is_ideograph(next.code) ? " " : "";
      result.append(margin)
          .append(cleans && is_space(next.code) ? " " : text.substr(0, next.length))
          .append(margin);
    }
    if (strips_accents) result = without(normal_form(result, false, false), "Mn");
    return lowers ? lower_case(result) : result;
  };
}

Normalizer::Step precompiled_step(const Config& stage) {
  const std::optional<std::string> bytes = from_base64(stage.string("precompiled_charsmap"));
  if (!bytes) {
    fail(ErrorKind::bad_data, "{}: 'precompiled_charsmap' is not base64", stage.origin());
  }
  return CharacterMap(*bytes, stage.origin());
}

Normalizer::Step read_normalizer(const Config& stage) {
  const std::string type = stage.string("type");
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    return [composed = type.ends_with('C'), compatible = type[2] == 'K'](std::string_view text) {
      return normal_form(text, composed, compatible);
    };
  }
  if (type == "Lowercase") return lower_case;
  if (type == "StripAccents") return [](std::string_view text) { return without(text, "M"); };
  if (type == "BertNormalizer") return bert_step(stage);
  if (type == "Precompiled") return precompiled_step(stage);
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

}  // namespace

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

}  // namespace warploom::text
