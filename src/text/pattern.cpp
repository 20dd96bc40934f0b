#include "text/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>

#include "base/fail.h"
#include "text/limits.h"
#include "text/unicode.h"

namespace warploom::text {
namespace {

PCRE2_SPTR units_of(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string describe(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

/// PCRE2's \s also takes U+180E, which Unicode and the reference no longer count as a space.
std::string with_unicode_spaces(std::string_view expression) {
  constexpr std::string_view spaces = R"(\t-\r\x{85}\p{Z})";
  std::string result;
  bool in_class = false;
  while (!expression.empty()) {
    const std::string_view item = expression.substr(0, expression[0] == '\\' ? 2 : 1);
    expression.remove_prefix(item.size());
    if (item == "[" || item == "]") in_class = item == "[";
    if (item == "\\s") {
      result += in_class ? std::string(spaces) : fmt::format("[{}]", spaces);
    } else if (item == "\\S" && !in_class) {
      result += fmt::format("[^{}]", spaces);
    } else {
      result += item;
    }
  }
  return result;
}

}  // namespace

Pattern Pattern::regex(std::string_view expression) {
  // \C matches one byte, and would cut characters in two.
  return {with_unicode_spaces(expression), PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C};
}

Pattern Pattern::literal(std::string_view text) { return {text, PCRE2_LITERAL}; }

Pattern Pattern::read(const Config& stage) {
  const Config pattern = stage.object("pattern");
  return pattern.contains("Regex") ? regex(pattern.string("Regex"))
                                   : literal(pattern.string("String"));
}

Pattern::Pattern(std::string_view expression, std::uint32_t options) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(pcre2_compile(units_of(expression), expression.size(), PCRE2_UTF | options, &error,
                            &offset, nullptr),
              pcre2_code_free);
  if (!code_) {
    fail(ErrorKind::unsupported, "cannot compile the pattern {} at offset {}: {}", expression,
         offset, describe(error));
  }
  // Where the system forbids generated code this fails, and matching gives the same results slower.
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
}

std::vector<Pattern::Stretch> Pattern::split(std::string_view text) const {
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  if (!match) fail(ErrorKind::out_of_memory, "cannot allocate memory to match a pattern");
  const PCRE2_SIZE* range = pcre2_get_ovector_pointer(match.get());

  std::vector<Stretch> stretches;
  std::size_t done = 0;
  for (std::size_t from = 0; !text.empty();) {
    const int result = pcre2_match(code_.get(), units_of(text), text.size(), from,
                                   PCRE2_NO_UTF_CHECK, match.get(), nullptr);
    if (result == PCRE2_ERROR_NOMATCH) break;
    if (result < 0) fail(ErrorKind::unsupported, "cannot split the text: {}", describe(result));
    // An empty match counts, except right after another match.
    if (range[1] == done && !stretches.empty()) {
      if (from == text.size()) break;
      from += first_character(text.substr(from)).length;
      continue;
    }
    if (range[0] > done) stretches.push_back({text.substr(done, range[0] - done), false});
    stretches.push_back({text.substr(range[0], range[1] - range[0]), true});
    from = done = range[1];
  }
  if (done < text.size()) stretches.push_back({text.substr(done), false});
  return stretches;
}

std::string Pattern::replace(std::string_view text, std::string_view replacement) const {
  std::string result;
  for (const Stretch& stretch : split(text)) {
    result += stretch.matches ? replacement : stretch.text;
    check_growth(text.size(), result.size());
  }
  return result;
}

}  // namespace warploom::text
