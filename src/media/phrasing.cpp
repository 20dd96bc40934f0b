#include "media/phrasing.h"

#include <utf8proc.h>

#include <algorithm>
#include <string>

#include "media/script.h"

namespace warploom::media {
namespace {

using Text = std::u32string_view;

// Each list is of English, Spanish, French, German, Italian, Portuguese, Dutch and Russian, less
// the words that mean something else in another of them.
constexpr Text conjunctions =
    U" and but or because that which who when where while if although though unless until so what "
    U"whether y pero porque que cuando aunque donde et mais ou parce qui quand lorsque où und aber "
    U"oder weil dass wenn denn sondern ob e ma perché che quando mas maar omdat и но или что чтобы "
    U"если когда который ";
constexpr Text prepositions =
    U" of to in for with from at by on into about as than between through without de en con por "
    U"para "
    U"sin del al à dans pour avec sur sans par du mit von zu für auf aus bei nach im zum zur di da "
    U"per em com van voor в на с к по из для от о ";
constexpr Text determiners =
    U" the a an my your our their its i we they he she very el la los las un una su le les une des "
    U"votre notre je der die das den dem ein eine einen einem einer il lo gli o os um uma het een ";
constexpr Text titles = U" mr mrs ms dr prof st sr sra mme vs e.g i.e z.b ";

constexpr Text sentence_marks = U".!?。！？｡؟।۔።။";
constexpr Text clause_marks = U",;:…—–-，、；：،؛";
constexpr Text closing_marks = U"\"'’”»“)]）」』】》 ";

/// Small kana, and Thai's vowels that are written after or before their consonant.
constexpr Text never_first = U"ぁぃぅぇぉっゃゅょんァィゥェォッャュョンะาำ";
constexpr Text never_last = U"เแโใไっッ";

/// Particles of Japanese and Chinese that end a phrase.
constexpr Text particles = U"はがをにでともへてのらば的了是在和";

bool has(Text set, char32_t character) { return set.find(character) != Text::npos; }

bool is_hiragana(char32_t character) { return character >= 0x3041 && character <= 0x309F; }
bool is_katakana(char32_t character) { return character >= 0x30A1 && character <= 0x30FF; }
bool is_digit(char32_t character) { return character >= '0' && character <= '9'; }

bool is_upper(char32_t character) {
  return utf8proc_category(static_cast<utf8proc_int32_t>(character)) == UTF8PROC_CATEGORY_LU;
}

bool is_lower(char32_t character) {
  return utf8proc_category(static_cast<utf8proc_int32_t>(character)) == UTF8PROC_CATEGORY_LL;
}

/// Without the spaces and punctuation around it.
Text core_of(Text word) {
  while (!word.empty() && !is_spoken(word.front())) word.remove_prefix(1);
  while (!word.empty() && !is_spoken(word.back())) word.remove_suffix(1);
  return word;
}

bool lists(Text list, Text word) {
  std::u32string entry = U" ";
  for (const char32_t character : word) {
    entry += static_cast<char32_t>(utf8proc_tolower(static_cast<utf8proc_int32_t>(character)));
  }
  return list.find(entry + U' ') != Text::npos;
}

Boundary between_characters(char32_t last, char32_t first) {
  if (has(never_first, first) || has(never_last, last)) return Boundary::inside;
  if (is_digit(last) || (is_katakana(last) && is_katakana(first))) return Boundary::bound;
  // Hiragana spell the endings and particles that follow a word.
  if (is_hiragana(first)) return last == U'を' ? Boundary::phrase : Boundary::bound;
  return has(particles, last) ? Boundary::phrase : Boundary::character;
}

Boundary between_words(Text before, Text after) {
  if (lists(determiners, before) || lists(prepositions, before) || lists(conjunctions, before)) {
    return Boundary::bound;
  }
  if (lists(conjunctions, after)) return Boundary::conjunction;
  if (lists(prepositions, after)) return Boundary::phrase;
  if (is_digit(before.back()) || (is_upper(before.front()) && is_upper(after.front()))) {
    return Boundary::bound;
  }
  return Boundary::word;
}

}  // namespace

Boundary boundary_between(Text before, Text after) {
  const Text left = core_of(before), right = core_of(after);
  const std::size_t end = before.find_last_not_of(closing_marks);
  const char32_t mark = end == Text::npos ? U' ' : before[end];
  if (!after.empty()) {
    if (!starts_word(before.back(), after.front())) return Boundary::inside;
    // French sets spaces inside its quotes, and before some marks. A dash may open a speaker's
    // turn.
    const bool opens = before.ends_with(U'«') || before == U" -";
    if (opens || (right.empty() && !after.ends_with(U'«') && after != U" -")) {
      return Boundary::inside;
    }
    if (after.starts_with(U" -")) return Boundary::sentence;
  }
  if (has(sentence_marks, mark)) {
    const bool is_initial = left.size() == 1 && is_upper(left.front()) && left != U"I";
    if (mark == '.' && (is_initial || lists(titles, left))) return Boundary::bound;
    return !right.empty() && is_lower(right.front()) ? Boundary::clause : Boundary::sentence;
  }
  if (has(clause_marks, mark)) {
    const bool in_numbers =
        !left.empty() && !right.empty() && is_digit(left.back()) && is_digit(right.front());
    return in_numbers ? Boundary::word : Boundary::clause;
  }
  if (left.empty() || right.empty()) return Boundary::word;
  if (after.front() != ' ') return between_characters(before.back(), after.front());
  // A script without spaces has them only between clauses.
  if (starts_word(left.back(), U'a') && starts_word(U'a', right.front())) return Boundary::clause;
  return between_words(left, right);
}

}  // namespace warploom::media
