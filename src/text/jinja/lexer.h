#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace warploom::text::jinja {

struct Token {
  enum class Kind { text, open_print, open_statement, close, name, string, number, symbol, end };

  Kind kind = Kind::end;
  std::string text;  ///< For a string, with its escapes resolved.
  int line = 0;
};

/// The last token is `end`. White space around tags goes as with Jinja's trim_blocks and
/// lstrip_blocks, which transformers turns on.
std::vector<Token> tokenize(std::string_view source, std::string_view origin);

}  // namespace warploom::text::jinja
