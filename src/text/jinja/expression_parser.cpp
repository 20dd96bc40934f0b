#include "text/jinja/expression_parser.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/fail.h"
#include "base/parse.h"

namespace warploom::text::jinja {
namespace {

constexpr int max_nesting = 64;
constexpr int max_height = 256;

/// Loosest first. A `not` and the comparisons have the empty level.
constexpr std::array<std::array<std::string_view, 4>, 7> binary_levels{{
    {"or"},
    {"and"},
    {},
    {"+", "-"},
    {"~"},
    {"*", "/", "//", "%"},
    {"**"},
}};
constexpr std::size_t comparison_level = 2;

Expression constant(Value value) { return {.constant = std::move(value)}; }

}  // namespace

ExpressionParser::Nested::Nested(ExpressionParser& owner) : parser(owner) {
  if (++parser.nesting_ > max_nesting) parser.refuse("nesting this deep");
}

// Tokens.

const Token& ExpressionParser::peek(std::size_t ahead) const {
  return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
}

const Token& ExpressionParser::take() { return tokens_[std::min(position_++, tokens_.size() - 1)]; }

bool ExpressionParser::at(std::string_view word, std::size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.kind == Token::Kind::name || token.kind == Token::Kind::symbol) &&
         token.text == word;
}

bool ExpressionParser::at_any(Words words) const {
  return std::ranges::any_of(words, [&](std::string_view word) { return at(word); });
}

bool ExpressionParser::accept(std::string_view word) {
  if (!at(word)) return false;
  take();
  return true;
}

void ExpressionParser::expect(std::string_view word) {
  if (!accept(word)) unexpected(fmt::format("\"{}\"", word));
}

std::string ExpressionParser::name() {
  if (peek().kind != Token::Kind::name) unexpected("a name");
  return take().text;
}

void ExpressionParser::unexpected(std::string_view wanted) const {
  const Token& token = peek();
  fail(ErrorKind::bad_data, "{}, line {}: expected {}, but found {}", origin_, token.line, wanted,
       token.kind == Token::Kind::end     ? "the end of the template"
       : token.kind == Token::Kind::close ? "the end of the tag"
                                          : fmt::format("\"{}\"", token.text));
}

void ExpressionParser::refuse(std::string_view what) const {
  fail(ErrorKind::unsupported, "{}, line {}: {} is not supported", origin_, peek().line, what);
}

bool ExpressionParser::has_named_since(std::size_t position, std::string_view word) const {
  for (; position < std::min(position_, tokens_.size()); ++position) {
    if (tokens_[position].kind == Token::Kind::name && tokens_[position].text == word) return true;
  }
  return false;
}

void ExpressionParser::listed(std::string_view closer, const std::function<void()>& read_entry) {
  while (!at(closer)) {
    read_entry();
    if (!accept(",")) break;
  }
  expect(closer);
}

// Expressions, loosest first.

void ExpressionParser::add_operand(Expression& parent, Expression operand) const {
  parent.height = std::max(parent.height, operand.height + 1);
  if (parent.height > max_height) refuse("an expression this long");
  parent.operands.push_back(std::move(operand));
}

Expression ExpressionParser::make(Form form, std::string name, Expression operand) const {
  Expression result{form, std::move(name)};
  add_operand(result, std::move(operand));
  return result;
}

Expression ExpressionParser::tuple(bool conditionals) {
  const auto item = [&] { return conditionals ? expression() : binary(0); };
  Expression first = item();
  if (!at(",")) return first;
  Expression items = make(Form::tuple, "", std::move(first));
  while (accept(",") && !at(")") && peek().kind != Token::Kind::close) add_operand(items, item());
  return items;
}

Expression ExpressionParser::expression() {
  const Nested nested(*this);
  Expression value = binary(0);
  while (accept("if")) {
    value = make(Form::conditional, "", std::move(value));
    add_operand(value, binary(0));
    add_operand(value, accept("else") ? expression() : constant(Undefined{"else"}));
  }
  return value;
}

Expression ExpressionParser::binary(std::size_t level) {
  if (level == binary_levels.size()) return filtered(unary());
  if (level == comparison_level) return comparisons();
  Expression left = binary(level + 1);
  while (std::ranges::any_of(binary_levels[level], [&](auto word) { return at(word); })) {
    left = make(Form::binary, take().text, std::move(left));
    add_operand(left, binary(level + 1));
  }
  return left;
}

Expression ExpressionParser::comparisons() {
  if (accept("not")) {
    const Nested nested(*this);
    return make(Form::negation, "", comparisons());
  }
  const auto at_operator = [&] {
    return at_any({"==", "!=", "<", "<=", ">", ">=", "in"}) || (at("not") && at("in", 1));
  };
  Expression first = binary(comparison_level + 1);
  if (!at_operator()) return first;
  Expression chain = make(Form::comparisons, "", std::move(first));
  while (at_operator()) {
    std::string symbol = accept("not") ? "not " : "";
    symbol += take().text;
    add_operand(chain, binary(comparison_level + 1));
    chain.operands.back().keyword = std::move(symbol);
  }
  return chain;
}

Expression ExpressionParser::filtered(Expression value) {
  while (at_any({"|", "is", "("})) {
    if (at("(")) {
      value = make(Form::call, "", std::move(value));
      arguments(value);
    } else {
      value = take().text == "|" ? filter(std::move(value)) : test(std::move(value));
    }
  }
  return value;
}

Expression ExpressionParser::filter(Expression subject) {
  Expression value = make(Form::filter, name(), std::move(subject));
  if (at("(")) arguments(value);
  return value;
}

Expression ExpressionParser::test(Expression subject) {
  const bool negated = accept("not");
  Expression value = make(Form::test, name(), std::move(subject));
  // A test may take one argument without brackets, as in `x is equalto 1`.
  const Token::Kind next = peek().kind;
  const bool has_bare_argument =
      next == Token::Kind::name
          ? !at_any({"and", "or", "if", "else", "is"})
          : next == Token::Kind::string || next == Token::Kind::number || at_any({"[", "{"});
  if (at("(")) {
    arguments(value);
  } else if (has_bare_argument) {
    add_operand(value, postfix(primary()));
  }
  return negated ? make(Form::negation, "", std::move(value)) : value;
}

Expression ExpressionParser::unary() {
  if (!at_any({"-", "+"})) return postfix(primary());
  const Nested nested(*this);
  Expression result = make(Form::binary, take().text, constant(std::int64_t{0}));
  add_operand(result, unary());
  return result;
}

Expression ExpressionParser::postfix(Expression value) {
  while (at_any({".", "[", "("})) {
    if (accept("[")) {
      value = subscript(std::move(value));
    } else if (!accept(".")) {
      const std::string callee = value.kind == Form::variable ? value.name : "";
      value = make(Form::call, callee, std::move(value));
      arguments(value);
    } else if (peek().kind == Token::Kind::number) {
      value = make(Form::item, "", std::move(value));
      add_operand(value, constant(number()));
    } else if (at("(", 1)) {
      value = make(Form::method, name(), std::move(value));
      arguments(value);
    } else {
      value = make(Form::attribute, name(), std::move(value));
      value.constant = Value::text(value.name);
    }
  }
  return value;
}

Expression ExpressionParser::subscript(Expression subject) {
  const auto bound = [&] { return at_any({":", "]"}) ? constant(None{}) : tuple(); };
  Expression result = make(Form::item, "", std::move(subject));
  add_operand(result, bound());
  if (accept(":")) {
    result.kind = Form::slice;
    add_operand(result, bound());
    add_operand(result, accept(":") ? bound() : constant(None{}));
  }
  expect("]");
  return result;
}

void ExpressionParser::arguments(Expression& call) {
  expect("(");
  listed(")", [&] {
    std::string keyword;
    if (at_any({"*", "**"})) {
      keyword = take().text;
    } else if (at("=", 1)) {
      keyword = name();
      take();
    }
    add_operand(call, expression());
    call.operands.back().keyword = std::move(keyword);
  });
}

Value ExpressionParser::number() {
  std::string digits = to_lower(peek().text);
  std::erase(digits, '_');
  const int base = digits.starts_with("0x")   ? 16
                   : digits.starts_with("0o") ? 8
                   : digits.starts_with("0b") ? 2
                                              : 10;
  const char *first = digits.data() + (base == 10 ? 0 : 2), *end = digits.data() + digits.size();
  const bool is_float = base == 10 && digits.find_first_of(".e") != digits.npos;
  double real = 0;
  std::int64_t integer = 0;
  const auto [stop, error] =
      is_float ? std::from_chars(first, end, real) : std::from_chars(first, end, integer, base);
  if (error != std::errc{} || stop != end) refuse("the number " + peek().text);
  take();
  return is_float ? Value(real) : Value(integer);
}

Expression ExpressionParser::primary() {
  if (peek().kind == Token::Kind::number) return constant(number());
  if (peek().kind == Token::Kind::string) {
    std::string text;
    while (peek().kind == Token::Kind::string) text += take().text;
    return constant(Value::text(text));
  }
  if (peek().kind != Token::Kind::name) return bracketed();
  const std::string word = name();
  if (word == "true" || word == "True") return constant(true);
  if (word == "false" || word == "False") return constant(false);
  if (word == "none" || word == "None") return constant(None{});
  return {Form::variable, word};
}

Expression ExpressionParser::bracketed() {
  Expression result{Form::tuple};
  if (accept("(")) {
    if (!at(")")) result = tuple();
    expect(")");
  } else if (accept("[")) {
    result.kind = Form::list;
    listed("]", [&] { add_operand(result, expression()); });
  } else if (accept("{")) {
    result.kind = Form::dict;
    listed("}", [&] {
      add_operand(result, expression());
      expect(":");
      add_operand(result, expression());
    });
  } else {
    unexpected("a value");
  }
  return result;
}

}  // namespace warploom::text::jinja
