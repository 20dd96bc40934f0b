// Joining tokens into words, and the heads that time them.

#include <fmt/core.h>

#include "models/whisper/alignment.h"
#include "models/whisper/words.h"
#include "support/speech.h"
#include "warploom/checkpoint.h"

namespace warploom::whisper {
namespace {

/// Each token takes a second.
std::string words_in(const std::vector<std::string>& pieces) {
  std::vector<TimedToken> tokens(pieces.size());
  for (int i = 0; i < std::ssize(pieces); ++i) tokens[i] = {pieces[i], 1.0 * i, i + 1.0, 1};
  std::string text;
  for (const Word& word : join_words(tokens))
    text += fmt::format("[{:g}{}{:g}]", word.start, word.word, word.end);
  return text;
}

TEST(WhisperWords, AreWholeCharactersWithTheirPunctuation) {
  EXPECT_EQ(words_in({" \"", "Don", "'t", "!\"", " go"}), "[1 \"Don't!\"3][4 go5]");
  EXPECT_EQ(words_in({"「", "\xE3\x83", "\x8F", "ー", "ト」", "は", "AI", "。", "次"}),
            "[1「ハー4][4ト」5][5は6][6AI。7][8次9]");
  EXPECT_EQ(words_in({" 안녕", "하세요", " ", "\xC3"}), "[0 안녕하세요2][3 \uFFFD4]");
}

TEST(WhisperWords, AlignmentHeadsThatTheModelLacksAreReplaced) {
  const WhisperConfig config(Checkpoint(test::whisper_fixture()).config());
  const auto heads = [&](const char* list) {
    return read_alignment_heads(config,
                                Config::parse(fmt::format(R"({{"alignment_heads": {}}})", list)));
  };
  EXPECT_FALSE(heads("[[0, 3], [1, 0]]").guessed);
  EXPECT_EQ(heads("[[0, 3], [1, 0]]").heads.at(0).index, 3);
  for (const char* list : {"null", "[]", "[[0, 3], [7, 0]]", "[[1]]"}) {
    EXPECT_TRUE(heads(list).guessed);
    EXPECT_EQ(heads(list).heads.size(), 4);
  }
}

}  // namespace
}  // namespace warploom::whisper
