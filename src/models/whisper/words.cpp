#include "models/whisper/words.h"

#include <algorithm>

#include "media/script.h"

namespace warploom::whisper {
namespace {

bool continues_character(const std::string& bytes) {
  return !bytes.empty() && (static_cast<unsigned char>(bytes.front()) & 0xC0) == 0x80;
}

/// Tokens that make up whole characters.
struct Piece {
  std::span<const TimedToken> tokens;
  std::u32string text;
};

std::vector<Piece> pieces_of(std::span<const TimedToken> tokens) {
  std::vector<Piece> pieces;
  for (std::size_t begin = 0, end = 0; begin < tokens.size(); begin = end) {
    std::string bytes = tokens[end++].bytes;
    while (end < tokens.size() && continues_character(tokens[end].bytes))
      bytes += tokens[end++].bytes;
    if (!bytes.empty())
      pieces.push_back({tokens.subspan(begin, end - begin), media::to_characters(bytes)});
  }
  return pieces;
}

Word word_of(std::span<const Piece> pieces) {
  Word word{.start = pieces.front().tokens.front().start, .end = pieces.back().tokens.back().end};
  std::size_t spoken = 0;
  double all = 0;
  for (const Piece& piece : pieces) {
    word.word += media::to_utf8(piece.text);
    for (const TimedToken& token : piece.tokens) word.probability += token.probability;
    all += static_cast<double>(piece.tokens.size());
    if (std::ranges::none_of(piece.text, media::is_spoken)) continue;
    if (spoken++ == 0) word.start = piece.tokens.front().start;
    word.end = piece.tokens.back().end;
  }
  word.probability /= all;
  return word;
}

bool ends_phrase(const Word& word) {
  return !media::is_spoken(media::to_characters(word.word).back());
}

std::vector<std::span<const Piece>> group_by_word(std::span<const Piece> pieces) {
  std::vector<std::span<const Piece>> words;
  for (std::size_t begin = 0, end = 1; end <= pieces.size(); ++end) {
    if (end < pieces.size() &&
        !media::starts_word(pieces[end - 1].text.back(), pieces[end].text.front())) {
      continue;
    }
    words.push_back(pieces.subspan(begin, end - begin));
    begin = end;
  }
  return words;
}

}  // namespace

std::vector<Word> join_words(std::span<const TimedToken> tokens) {
  const std::vector<Piece> pieces = pieces_of(tokens);
  std::vector<Word> words;
  for (const std::span<const Piece> word : group_by_word(pieces)) words.push_back(word_of(word));
  return words;
}

std::vector<std::size_t> word_starts(std::span<const TimedToken> tokens) {
  const std::vector<Piece> pieces = pieces_of(tokens);
  std::vector<std::size_t> starts;
  for (const std::span<const Piece> word : group_by_word(pieces)) {
    starts.push_back(word.front().tokens.data() - tokens.data());
  }
  return starts;
}

void shorten_long_words(std::span<Segment> segments) {
  std::vector<double> lengths;
  for (const Segment& segment : segments) {
    for (const Word& word : segment.words) {
      if (word.end > word.start) lengths.push_back(word.end - word.start);
    }
  }
  if (lengths.empty()) return;
  const auto middle = lengths.begin() + std::ssize(lengths) / 2;
  std::ranges::nth_element(lengths, middle);
  const double usual = std::min(*middle, 0.7);
  for (Segment& segment : segments) {
    bool opens_phrase = true;
    for (Word& word : segment.words) {
      // A long word may take longer: an eighth of a second for each byte is slow speech.
      const double longest = std::max(2 * usual, static_cast<double>(word.word.size()) / 8);
      if (opens_phrase) {
        word.start = std::max(word.start, word.end - longest);
      } else if (&word == &segment.words.back()) {
        word.end = std::min(word.end, word.start + 2 * longest);
      }
      opens_phrase = ends_phrase(word);
    }
  }
}

}  // namespace warploom::whisper
