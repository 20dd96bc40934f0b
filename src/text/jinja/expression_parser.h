#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

namespace warploom::text::jinja {

/// Reads a template's tokens, and the expressions among them.
class ExpressionParser {
 public:
  ExpressionParser(std::string_view source, std::string_view origin)
      : tokens_(tokenize(source, origin)), origin_(origin) {}

 protected:
  using Words = std::initializer_list<std::string_view>;
  using Form = Expression::Kind;

  /// Parsing, evaluating and freeing all recurse.
  struct Nested {
    explicit Nested(ExpressionParser& owner);
    ~Nested() { --parser.nesting_; }
    ExpressionParser& parser;
  };

  const Token& peek(std::size_t ahead = 0) const;
  const Token& take();
  bool at(std::string_view word, std::size_t ahead = 0) const;
  bool at_any(Words words) const;
  bool accept(std::string_view word);
  void expect(std::string_view word);
  std::string name();
  [[noreturn]] void unexpected(std::string_view wanted) const;
  [[noreturn]] void refuse(std::string_view what) const;

  std::size_t position() const { return position_; }
  bool has_named_since(std::size_t position, std::string_view word) const;

  /// Reads entries with commas between them, and maybe after the last, up to `closer`.
  void listed(std::string_view closer, const std::function<void()>& read_entry);

  void add_operand(Expression& parent, Expression operand) const;

  /// One expression, or several with commas. Without `conditionals`, an `if` ends it.
  Expression tuple(bool conditionals = true);
  Expression expression();

  /// The filter whose name comes next, applied to `subject`.
  Expression filter(Expression subject);

 private:
  Expression make(Form form, std::string name, Expression operand) const;
  Expression binary(std::size_t level);
  Expression comparisons();
  Expression filtered(Expression value);
  Expression test(Expression subject);
  Expression unary();
  Expression postfix(Expression value);
  Expression subscript(Expression subject);
  void arguments(Expression& call);
  Value number();
  Expression primary();
  Expression bracketed();

  std::vector<Token> tokens_;
  std::string_view origin_;
  std::size_t position_ = 0;
  int nesting_ = 0;
};

}  // namespace warploom::text::jinja
