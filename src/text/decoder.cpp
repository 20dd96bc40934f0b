#include "text/decoder.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/fail.h"
#include "base/utf8.h"
#include "text/byte_level.h"
#include "text/limits.h"
#include "text/pattern.h"
#include "text/stages.h"
#include "text/unicode.h"

namespace warploom::text {
namespace {

using Token = Decoder::Token;

Decoder::Strip read_strip(const Config& stage) {
  Decoder::Strip strip{stage.string("content"), stage.integer("start"), stage.integer("stop")};
  if (strip.character.empty())
    fail(ErrorKind::bad_data, "{}: Strip has no content", stage.origin());
  return strip;
}

/// Counts what it removes off `strip.start`.
std::string_view strip_start(std::string_view text, Decoder::Strip& strip) {
  for (; strip.start > 0 && text.starts_with(strip.character); --strip.start) {
    text.remove_prefix(strip.character.size());
  }
  return text;
}

std::string_view strip_end(std::string_view text, const Decoder::Strip& strip) {
  for (std::int64_t left = strip.stop; left > 0 && text.ends_with(strip.character); --left) {
    text.remove_suffix(strip.character.size());
  }
  return text;
}

void unspell(Token& token) {
  if (!token.added) append_spelled_bytes(std::exchange(token.text, {}), token.text);
}

void unname_byte(Token& token) {
  if (const std::optional<char> byte = named_byte(token.text)) token.text.assign(1, *byte);
}

/// Puts a space before each token that starts a word, but for those that English joins to the last.
std::function<void(Token&)> word_piece_step(const Config& stage) {
  return [prefix = stage.string("prefix", "##"),
          joins = stage.boolean("cleanup", true)](Token& token) {
    if (token.first) return;
    const auto starts = [&](std::string_view start) { return token.text.starts_with(start); };
    constexpr auto joined =
        std::to_array<std::string_view>({".", "?", "!", ",", "n't", "'m", "'s", "'ve", "'re"});
    if (starts(prefix)) {
      token.text.erase(0, prefix.size());
    } else if (!joins || std::ranges::none_of(joined, starts)) {
      token.text.insert(0, " ");
    }
  };
}

std::function<void(Token&)> read_step(const Config& stage) {
  const std::string type = stage.string("type");
  if (type == "ByteLevel") return unspell;
  if (type == "ByteFallback") return unname_byte;
  if (type == "WordPiece") return word_piece_step(stage);
  if (type == "Replace") {
    return [pattern = Pattern::read(stage), content = stage.string("content")](Token& token) {
      // After ByteFallback a token may be part of a character, which no pattern can read.
      if (is_utf8(token.text)) token.text = pattern.replace(token.text, content);
    };
  }
  if (type == "Metaspace") {
    return [mark = Pattern::literal(stage.string("replacement")),
            prepended = prepends_space(stage)](Token& token) {
      if (is_utf8(token.text))
        token.text = mark.replace(token.text, prepended && token.first ? "" : " ");
    };
  }
  if (type == "Strip") {
    return [strip = read_strip(stage)](Token& token) {
      Decoder::Strip left = strip;
      token.text = std::string(strip_end(strip_start(token.text, left), strip));
    };
  }
  refuse_stage(stage, "decoder");
}

}  // namespace

Decoder::Decoder(const Config& tokenizer) {
  const std::vector<Config> stages = listed_stages(tokenizer, "decoder", "decoders");
  if (stages.empty()) fail(ErrorKind::unsupported, "{} has no decoder", tokenizer.origin());
  bool joined = false;
  for (const Config& stage : stages) {
    const std::string type = stage.string("type");
    if (type == "Fuse") {
      joined = true;
    } else if (!joined) {
      steps.push_back(read_step(stage));
      joined = type == "ByteLevel";
    } else if (type == "Strip" && strip.character.empty()) {
      strip = read_strip(stage);
    } else {
      fail(ErrorKind::unsupported,
           "{}: the decoder \"{}\" is not supported once the tokens are joined", stage.origin(),
           type);
    }
  }
}

void Decoder::end_words_at(const std::string& mark) {
  steps.emplace_back([mark](Token& token) {
    if (token.text.ends_with(mark))
      token.text.replace(token.text.size() - mark.size(), mark.size(), " ");
  });
  if (strip.character.empty()) strip = {" ", 0, 1};
}

std::string Decoding::push(std::string_view name, bool added) {
  Token token{std::string(name), added, std::exchange(first_, false)};
  for (const auto& step : decoder_.steps) {
    step(token);
    check_growth(name.size(), token.text.size());
  }
  held_ += token.text;

  std::string_view whole(held_.data(), held_.size() - unfinished_length(held_));
  whole = strip_start(whole, strip_);
  if (!whole.empty()) strip_.start = 0;
  whole = strip_end(whole, strip_);
  std::string ready(whole);
  held_.erase(0, whole.data() + whole.size() - held_.data());
  return ready;
}

std::string Decoding::finish() { return std::string(strip_end(std::exchange(held_, {}), strip_)); }

}  // namespace warploom::text
