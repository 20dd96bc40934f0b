#include "text/jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "base/fail.h"
#include "base/utf8.h"
#include "text/unicode.h"

namespace warploom::text::jinja {
namespace {

using Kind = Token::Kind;

constexpr std::size_t npos = std::string_view::npos;

constexpr std::size_t max_source_bytes = 1 << 20;

/// Names are copied and compared at every step.
constexpr std::size_t max_name_bytes = 256;

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }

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
    while (end != npos && rest_.substr(end + 1, 1).find_first_of("{%#") == npos) {
      end = rest_.find('{', end + 1);
    }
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

  void read_tag() {
    const char kind = take(2)[1];
    if (!accept("-")) accept("+");
    if (kind == '#') {
      const std::size_t end = rest_.find("#}");
      if (end == npos) malformed("a comment is not closed");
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
    if (is_letter(first) || is_digit(first)) {
      const auto continues = [&](std::size_t at) {
        const bool is_point =
            is_digit(first) && rest_[at] == '.' && at + 1 < rest_.size() && is_digit(rest_[at + 1]);
        return is_letter(rest_[at]) || is_digit(rest_[at]) || is_point;
      };
      std::size_t length = 1;
      while (length < rest_.size() && continues(length)) ++length;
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
    if (const std::size_t at = letters.find(rest_[0]); at != npos) {
      take(1);
      text += meanings[at];
    } else if (const std::size_t form = std::string_view("xuU").find(rest_[0]); form != npos) {
      take(1);
      append_character(read_code(std::size_t{2} << form), text);
    } else if (is_digit(rest_[0]) || rest_[0] == 'N') {
      malformed(fmt::format("the escape \"\\{}\" is not supported", rest_[0]));
    } else {
      text += '\\';
    }
  }

  char32_t read_code(std::size_t length) {
    const std::string_view digits = take(length);
    std::uint32_t code = 0;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code, 16).ptr;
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
