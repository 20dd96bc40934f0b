#include "text/jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "base/fail.h"
#include "base/utf8.h"
#include "text/unicode.h"

namespace warploom::text::jinja {
namespace {

using Kind = Token::Kind;

constexpr std::size_t max_source_bytes = 1 << 20;

/// Names are copied and compared at every step.
constexpr std::size_t max_name_bytes = 256;

bool is_digit(char c) { return c >= '0' && c <= '9'; }

/// The bytes of the letters, digits and underscores that `text` starts with.
std::size_t word_length(std::string_view text) {
  std::size_t length = 0;
  while (length < text.size() && is_word_character(first_character(text.substr(length)).code)) {
    length += first_character(text.substr(length)).length;
  }
  return length;
}

/// With any fraction and exponent.
std::size_t number_length(std::string_view text) {
  std::size_t length = word_length(text);
  const auto take_after = [&](std::string_view marks) {
    if (length + 1 < text.size() && marks.find(text[length]) != std::string::npos &&
        is_digit(text[length + 1])) {
      length += 1 + word_length(text.substr(length + 1));
    }
  };
  take_after(".");
  if ((text[length - 1] == 'e' || text[length - 1] == 'E') && !text.starts_with("0x")) {
    take_after("+-");
  }
  return length;
}

/// The length of a tag such as "{%- endraw %}" without its closing marks; zero for another text.
std::size_t bare_tag_length(std::string_view text, std::string_view word) {
  if (!text.starts_with("{%")) return 0;
  std::string_view rest = text.substr(2);
  if (rest.starts_with('-') || rest.starts_with('+')) rest.remove_prefix(1);
  rest = trim_start(rest);
  if (!rest.starts_with(word)) return 0;
  rest = trim_start(rest.substr(word.size()));
  const bool closes = rest.starts_with("%}") || rest.starts_with("-%}") || rest.starts_with("+%}");
  return closes ? text.size() - rest.size() : 0;
}

/// Jinja reads every kind of line break as "\n", and drops one from the end.
std::string unify_lines(std::string_view source) {
  std::string text;
  for (std::size_t at = 0; at < source.size(); ++at) {
    if (source.substr(at, 2) != "\r\n") text += source[at] == '\r' ? '\n' : source[at];
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

class Lexer {
 public:
  Lexer(std::string_view source, std::string_view origin) : rest_(source), origin_(origin) {}

  std::vector<Token> run() && {
    while (!rest_.empty()) {
      read_text();
      if (!rest_.empty()) read_tag();
    }
    add(Kind::end, "");
    return std::move(tokens_);
  }

 private:
  [[noreturn]] void malformed(std::string_view why) const {
    fail(ErrorKind::bad_data, "{}, line {}: {}", origin_, line_, why);
  }

  void add(Kind kind, std::string_view text) {
    tokens_.push_back({kind, std::string(text), line_});
  }

  std::string_view take(std::size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    if (!taken.empty()) at_line_start_ = taken.back() == '\n';
    return taken;
  }

  bool accept(std::string_view text) {
    return rest_.starts_with(text) && !take(text.size()).empty();
  }
  void skip_space() { take(rest_.size() - trim_start(rest_).size()); }

  void read_text() {
    std::size_t end = rest_.find('{');
    while (end != std::string::npos &&
           rest_.substr(end + 1, 1).find_first_of("{%#") == std::string::npos) {
      end = rest_.find('{', end + 1);
    }
    add_text(end);
  }

  /// Takes the text up to a tag at `end`.
  void add_text(std::size_t end) {
    const bool began_line = at_line_start_;
    std::string_view text = take(end);
    const std::string_view sign = rest_.empty() ? "" : rest_.substr(2, 1);
    if (sign == "-") {
      text = trim_end(text);
    } else if (sign != "+" && !rest_.empty() && !rest_.starts_with("{{")) {
      const std::size_t line = text.rfind('\n') + 1;  // Zero if there is no break.
      if ((line > 0 || began_line) && trim_start(text.substr(line)).empty())
        text = text.substr(0, line);
    }
    if (!text.empty()) add(Kind::text, text);
  }

  void read_raw() {
    take(bare_tag_length(rest_, "raw"));
    if (!accept("%}")) accept_close("%}");  // Jinja keeps a line break here.
    std::size_t end = rest_.find("{%");
    while (end != std::string::npos && bare_tag_length(rest_.substr(end), "endraw") == 0) {
      end = rest_.find("{%", end + 1);
    }
    if (end == std::string::npos) malformed("a raw block is not closed");
    add_text(end);
    take(bare_tag_length(rest_, "endraw"));
    accept_close("%}");
  }

  void read_tag() {
    if (bare_tag_length(rest_, "raw") > 0) return read_raw();
    const char kind = take(2)[1];
    if (!accept("-")) accept("+");
    if (kind == '#') {
      const std::size_t end = rest_.find("#}");
      if (end == std::string::npos) malformed("a comment is not closed");
      take(end > 0 && (rest_[end - 1] == '-' || rest_[end - 1] == '+') ? end - 1 : end);
      accept_close("#}");
      return;
    }
    add(kind == '{' ? Kind::open_print : Kind::open_statement, "");
    // The "}}" of a nested dict does not close the tag.
    int braces = 0;
    for (skip_space(); braces > 0 || !accept_close(kind == '{' ? "}}" : "%}"); skip_space()) {
      if (rest_.empty()) malformed("a tag is not closed");
      braces += static_cast<int>(rest_[0] == '{') - static_cast<int>(rest_[0] == '}');
      read_token();
    }
    add(Kind::close, "");
  }

  bool accept_close(const std::string& close) {
    if (accept("-" + close)) {
      skip_space();
      return true;
    }
    if (accept("+" + close)) return true;
    if (!accept(close)) return false;
    if (close != "}}") accept("\n");
    return true;
  }

  void read_token() {
    const char first = rest_[0];
    if (first == '"' || first == '\'') return add(Kind::string, read_string());
    if (std::size_t length = word_length(rest_); length > 0) {
      // In `a.0.1`, the numbers are indices.
      const bool is_index = tokens_.back().kind == Kind::symbol && tokens_.back().text == ".";
      if (is_digit(first) && !is_index) length = number_length(rest_);
      if (length > max_name_bytes)
        malformed(fmt::format("a name is over {} bytes", max_name_bytes));
      return add(is_digit(first) ? Kind::number : Kind::name, take(length));
    }
    for (const std::string_view symbol : {"==", "!=", "<=", ">=", "//", "**"}) {
      if (accept(symbol)) return add(Kind::symbol, symbol);
    }
    add(Kind::symbol, take(first_character(rest_).length));
  }

  std::string read_string() {
    const std::string_view quote = take(1);
    std::string text;
    while (!accept(quote)) {
      if (rest_.empty()) malformed("a string is not closed");
      if (accept("\\")) {
        read_escape(text);
      } else {
        text += take(1);
      }
    }
    return text;
  }

  void read_escape(std::string& text) {
    constexpr std::string_view letters = "\\'\"abfnrtv";
    constexpr std::string_view meanings = "\\'\"\a\b\f\n\r\t\v";
    if (rest_.empty() || accept("\n")) return;
    if (const std::size_t at = letters.find(rest_[0]); at != std::string::npos) {
      take(1);
      text += meanings[at];
    } else if (const std::size_t form = std::string_view("xuU").find(rest_[0]);
               form != std::string::npos) {
      take(1);
      append_character(read_code(std::size_t{2} << form, 16), text);
    } else if (rest_[0] >= '0' && rest_[0] <= '7') {
      append_character(
          read_code(std::min<std::size_t>(rest_.substr(0, 3).find_first_not_of("01234567"), 3), 8),
          text);
    } else if (rest_[0] == 'N') {
      malformed("the escape \"\\N\" is not supported");
    } else {
      text += '\\';
    }
  }

  char32_t read_code(std::size_t length, int base) {
    const std::string_view digits = take(length);
    std::uint32_t code = 0;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code, base).ptr;
    if (end - digits.data() != static_cast<std::ptrdiff_t>(length) || code > 0x10FFFF ||
        (code >= 0xD800 && code < 0xE000)) {
      malformed("an escape names no character");
    }
    return code;
  }

  std::string_view rest_;
  std::string_view origin_;
  int line_ = 1;
  bool at_line_start_ = true;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source, std::string_view origin) {
  if (source.size() > max_source_bytes) {
    fail(ErrorKind::unsupported, "{} has {} bytes, and the limit is {} MiB", origin, source.size(),
         max_source_bytes >> 20);
  }
  if (!is_utf8(source)) fail(ErrorKind::bad_data, "{} is not valid UTF-8", origin);
  const std::string text = unify_lines(source);
  return Lexer(text, origin).run();
}

}  // namespace warploom::text::jinja
