#include "text/gguf_families.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/fail.h"

namespace warploom::text {
namespace {

std::string any_of(std::initializer_list<std::string> choices) {
  return fmt::format("{}", fmt::join(choices, "|"));
}

std::vector<Family> make_families() {
  const std::string contraction = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
  const std::string lead = R"([^\r\n\p{L}\p{N}]?)", word = lead + R"(\p{L}+)";
  const std::string digit = R"(\p{N})", digits = R"(\p{N}{1,3})", number = R"(\p{N}+)";
  const std::string thousands = R"(\p{N}{1,3}(?=(?:\p{N}{3})*+(?!\p{N})))";
  const std::string signs = R"( ?[^\s\p{L}\p{N}]+)", signs_and_breaks = signs + R"([\r\n]*)";
  const std::string blanks = R"(\s+(?!\S)|\s+)", spaces = R"(\s*[\r\n]+|)" + blanks;
  const std::string kana_and_han = R"([\x{4E00}-\x{9FA5}\x{3040}-\x{30FF}]+)";

  const std::string gpt2 =
      any_of({"'s|'t|'re|'ve|'m|'ll|'d", R"( ?\p{L}+| ?\p{N}+)", signs, blanks});
  const auto gpt4 = [&](const std::string& letters, const std::string& numbers) {
    return any_of({contraction, letters, numbers, signs_and_breaks, spaces});
  };
  // A capital after a small letter starts a word.
  const auto by_case = [&](const std::string& suffix) {
    const std::string upper = R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])";
    const std::string lower = R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])";
    return any_of(
        {lead + upper + "*" + lower + "+" + suffix, lead + upper + "+" + lower + "*" + suffix});
  };
  const auto gpt4o = [&](const std::string& suffix, const std::string& numbers) {
    return any_of({by_case(suffix), numbers, signs + R"([\r\n/]*)", spaces});
  };
  const std::string contracted = contraction + "?";

  const std::string deepseek_words =
      R"([!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+)";
  const std::string deepseek3 = any_of({deepseek_words + R"([\r\n]*)", spaces});
  const std::string deepseek_scripts = R"([\x{800}-\x{9FA5}\x{AC00}-\x{D7FF}]+)";
  // The letters that have case, less some scripts and late additions to Unicode.
  const std::string deepseek_letters =
      R"(\s?[^\P{L&}\x{560}-\x{588}\x{10C7}-\x{10FF}\x{1C80}-\x{1C8F}\x{2D00}-\x{2D2F})"
      R"(\x{A790}-\x{A7FF}\x{AB30}-\x{AB6F}\x{10500}-\x{10BFF}\x{10D00}-\x{10DFF})"
      R"(\x{16E00}-\x{1DFFF}]+)";
  const std::string bloom = R"( ?[^(\s|.,!?…。，、\x{964}\x{6D4}\x{60C})]+)";

  return {
      {{"gpt-2", "phi-2", "mpt", "olmo", "jais", "trillion", "granite-docling", "exaone4",
        "gigachat", "a.x-4.0", "mellum", "modern-bert", "roberta-bpe", "jina-es", "jina-de",
        "jina-v1-en", "jina-v2-es", "jina-v2-de", "jina-v2-code"},
       {gpt2}},
      {{"smollm", "starcoder", "refact", "command-r", "codeshell", "exaone", "minerva-7b",
        "mellum2"},
       {digit, gpt2}},
      {.names = {"llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "midm-2.0", "lfm2",
                 "jina-v5-nano"},
       .splits = {gpt4(word, digits)},
       .whole_words_first = true,
       .adds_begin = true},
      {{"smaug-bpe", "dbrx", "chatglm-bpe"}, {gpt4(word, digits)}},
      {.names = {"glm4", "glm5"}, .splits = {gpt4(word, digits)}, .whole_words_first = true},
      {.names = {"qwen2", "deepseek-r1-qwen"}, .splits = {gpt4(word, digit)}, .composes = true},
      {{"stablelm2", "hunyuan", "solar-open", "grok-2", "megrez", "kormo", "f2llmv2", "domyn-edge"},
       {gpt4(word, digit)}},
      {{"qwen35"},
       {any_of({contraction, lead + R"([\p{L}\p{M}]+)", digit, R"( ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*)",
                spaces})}},
      {.names = {"tekken", "pixtral"},
       .splits = {gpt4o("", digit)},
       .whole_words_first = true,
       .adds_begin = true},
      {.names = {"tekken-num3"},
       .splits = {gpt4o("", any_of({thousands, R"(\p{N}{1,2})"}))},
       .whole_words_first = true,
       .adds_begin = true},
      {{"gpt-4o", "llama4", "kanana2", "talkie", "minimax-m2"}, {gpt4o(contracted, digits)}},
      {.names = {"inkling2", "granite-embed-multi-97m"},
       .splits = {gpt4o(contracted, digits)},
       .whole_words_first = true},
      {{"tiny_aya", "cohere2moe"}, {thousands, gpt4o(contracted, digits)}},
      {.names = {"youtu"},
       .splits = {any_of({R"([\x{AC00}-\x{D7A3}\x{3131}-\x{318E}]+)",
                          R"([！…“”‘’—：；，\x{3001}-\x{303F}\x{FE30}-\x{FE4F}]+)",
                          R"([\x{3105}-\x{312F}]+)", kana_and_han}),
                  gpt4o(contracted, digit)},
       .whole_words_first = true},
      {{"flint"},
       {digits, kana_and_han, any_of({by_case(contracted), R"( ?[\p{P}\p{S}]+[\r\n]*)", spaces})}},
      {{"deepseek-llm"},
       {R"([\r\n])", deepseek_letters,
        R"(\s?[!-/:-~\x{FF01}-\x{FF0F}\x{FF1A}-\x{FF5E}\x{2018}-\x{201F}\x{3000}-\x{3002}]+)",
        R"((?<!\s)\s++\z)", deepseek_scripts, number}},
      {{"deepseek-coder"}, {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", deepseek_scripts, digit}},
      {{"deepseek-v3", "hunyuan-dense", "joyai-llm", "hy_v4"}, {digits, kana_and_han, deepseek3}},
      {{"spark2_5"}, {digits, kana_and_han, any_of({deepseek_words, R"([\r\n])", blanks}), digit}},
      {{"falcon"}, {R"([\p{P}$+<=>^~|`]+)", gpt2, "[0-9]{3}"}},
      {{"default"}, {R"([\p{P}$+<=>^~|]+)", gpt2, number, "[0-9]{3}"}},
      {{"bloom", "poro-chat", "gpt3-finnish"}, {bloom}},
      {{"viking"}, {bloom, digit}},
      {.names = {"chameleon"},
       .splits = {"<sentinel:[0-9]+>", "IMGIMG[A-I]{1,4}Z", R"([\t\n]| {4}| {2})", digit,
                  R"([\p{P}!-/:-@\[-`{-~])", gpt2},
       .adds_begin = true},
      {{"bailingmoe", "bailingmoe2", "llada-moe"},
       {any_of({contraction, word, digit, signs_and_breaks, R"(\s*[\r\n])", blanks})}},
      {{"seed-coder"}, {any_of({contraction, word, digit, signs, spaces})}},
      {{"ufakzeka"}, {any_of({word, digit, signs_and_breaks, spaces})}},
      {{"laguna"}, {R"([^\n]+|\n+)", gpt4(word, digit)}},
      {{"exaone-moe"},
       {any_of({contraction, lead + R"(\p{L}(?:[\p{L}\p{M}]++| (?=\p{L}))*+)", digit,
                signs + R"([\r\n/]?)", R"(\s*[\r\n])", blanks})}},
      {{"jais-2"},
       {any_of({contraction, word, digits, signs_and_breaks, R"(\s*[\r\n]+)",
                R"((?:\s{512}|\s{256}|\s{128}|\s{64}|\s{32}|\s{16}|\s{8}|\s{4}|\s{1,2})(?!\S))",
                R"(\s)"})}},
      {.names = {"minicpm5"}, .splits = {digits, gpt4(word, number)}, .whole_words_first = true},
      {{"k2-horizon"}, {gpt4(lead + R"([\p{L}\p{M}\x{200C}\x{200D}]+)", digits)}},
      {{"superbpe"}, {number, R"((?=(?:[0-9]{3})++(?![0-9])))"}},
      {{"zonos3"}, {any_of({digits, R"( ?[^\s\p{L}\p{N}]{2,}[\r\n/]*)", R"( +(?!\S))"})}},
  };
}

const std::vector<Family>& families() {
  static const std::vector<Family> all = make_families();
  return all;
}

std::vector<std::string> probe(const PreTokenizer& pre_tokenizer) {
  std::vector<std::string> words;
  pre_tokenizer(
      "It's WE'LL camelCase HTTPServer 1234567 x12 (x):\n a/\n/b -> caf\u00E9 e\u0301 \u4F60\u597D"
      "   two\t\ttabs \r\n\n  \U0001F600!! \u0663\u0664 `a`+b a\u200Db x\u4F60\uD55C\uFF0C end  ",
      true, [&](std::string_view word) { words.emplace_back(word); });
  return words;
}

}  // namespace

std::string Family::outline() const {
  std::string stages;
  for (const std::string& split : splits) {
    stages +=
        fmt::format(R"({{"type": "Split", "behavior": "Isolated", "pattern": {{"Regex": {}}}}},)",
                    nlohmann::json(split).dump());
  }
  return fmt::format(
      R"({{"normalizer": {},
           "pre_tokenizer": {{"type": "Sequence", "pretokenizers": [
               {} {{"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}}]}},
           "model": {{"type": "BPE", "ignore_merges": {}}},
           "decoder": {{"type": "ByteLevel"}}}})",
      composes ? R"({"type": "NFC"})" : "null", stages, whole_words_first);
}

const Family& family_named(std::string_view name, std::string_view origin) {
  for (const Family& family : families()) {
    if (std::ranges::count(family.names, name) > 0) return family;
  }
  if (name.empty()) {
    fail(ErrorKind::unsupported,
         "{} has no tokenizer.ggml.pre, so it does not say how to cut text into words; convert the "
         "model again with a current llama.cpp",
         origin);
  }
  fail(ErrorKind::unsupported,
       "{}: the pre-tokenizer \"{}\" of tokenizer.ggml.pre is not supported; use the model's "
       "folder, with its tokenizer.json",
       origin, name);
}

// One expression has many spellings, so pre-tokenizers are compared by what they do.
std::optional<std::string_view> gguf_name_of(const PreTokenizer& pre_tokenizer,
                                             bool whole_words_first) {
  const std::vector<std::string> words = probe(pre_tokenizer);
  std::optional<std::string_view> name;
  for (const Family& family : families()) {
    if (probe(PreTokenizer(Config::parse(family.outline()))) != words) continue;
    if (family.whole_words_first == whole_words_first) return family.names[0];
    if (!name) name = family.names[0];
  }
  return name;
}

}  // namespace warploom::text
