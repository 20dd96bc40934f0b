#include "text/jinja/parser.h"

#include <algorithm>
#include <array>
#include <initializer_list>

#include "base/fail.h"
#include "base/parse.h"
#include "text/jinja/lexer.h"

namespace warploom::text::jinja {
namespace {

using Words = std::initializer_list<std::string_view>;
using Form = Expression::Kind;

/// Parsing, evaluating and freeing all recurse.
constexpr int max_nesting = 64;
constexpr int max_height = 256;

/// Loosest first. A `not` binds between "and" and the comparisons.
constexpr std::array<std::array<std::string_view, 7>, 7> binary_levels{{
    {"or"},
    {"and"},
    {"==", "!=", "<", "<=", ">", ">=", "in"},
    {"+", "-"},
    {"~"},
    {"*", "/", "//", "%"},
    {"**"},
}};
constexpr std::size_t comparison_level = 2;

Expression constant(Value value) { return {.constant = std::move(value)}; }

class Parser {
 public:
  Parser(std::string_view source, std::string_view origin)
      : tokens_(tokenize(source, origin)), origin_(origin) {}

  /// Reads up to a tag that starts with one of `closers`, and stops before that word.
  Body body(Words closers) {
    const Nested nested(*this);
    Body statements;
    while (peek().kind != Token::Kind::end) {
      const Token& token = take();
      Statement next;
      if (token.kind == Token::Kind::text) {
        next.value = constant(Value::text(token.text));
      } else if (token.kind == Token::Kind::open_print) {
        next.value = tuple();
        close();
      } else if (at_any(closers)) {
        return statements;
      } else {
        next = statement();
      }
      next.line = token.line;
      statements.push_back(std::move(next));
    }
    if (closers.size() > 0) unexpected(fmt::format("\"{}\"", *closers.begin()));
    return statements;
  }

 private:
  struct Nested {
    explicit Nested(Parser& owner) : parser(owner) {
      if (++parser.nesting_ > max_nesting) parser.refuse("nesting this deep");
    }
    ~Nested() { --parser.nesting_; }
    Parser& parser;
  };

  // Tokens.

  const Token& peek(std::size_t ahead = 0) const {
    return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
  }
  const Token& take() { return tokens_[std::min(position_++, tokens_.size() - 1)]; }

  bool at(std::string_view word, std::size_t ahead = 0) const {
    const Token& token = peek(ahead);
    return (token.kind == Token::Kind::name || token.kind == Token::Kind::symbol) &&
           token.text == word;
  }
  bool at_any(Words words) const {
    return std::ranges::any_of(words, [&](std::string_view word) { return at(word); });
  }

  bool accept(std::string_view word) {
    if (!at(word)) return false;
    take();
    return true;
  }

  void expect(std::string_view word) {
    if (!accept(word)) unexpected(fmt::format("\"{}\"", word));
  }

  void close() {
    if (peek().kind != Token::Kind::close) unexpected("the end of the tag");
    take();
  }

  std::string name() {
    if (peek().kind != Token::Kind::name) unexpected("a name");
    return take().text;
  }

  [[noreturn]] void unexpected(std::string_view wanted) const {
    const Token& token = peek();
    fail(ErrorKind::bad_data, "{}, line {}: expected {}, but found {}", origin_, token.line, wanted,
         token.kind == Token::Kind::end     ? "the end of the template"
         : token.kind == Token::Kind::close ? "the end of the tag"
                                            : fmt::format("\"{}\"", token.text));
  }

  [[noreturn]] void refuse(std::string_view what) const {
    fail(ErrorKind::unsupported, "{}, line {}: {} is not supported", origin_, peek().line, what);
  }

  // Statements. Each starts after its first word, and reads to the end of its last tag.

  Statement statement() {
    const std::string word = name();
    if (word == "if") return choice();
    if (word == "for") return loop();
    if (word == "set") return assignment();
    if (word == "macro" && scopes_ == 0) return macro();
    if (word == "generation") {  // It marks the assistant's text for training, and only prints.
      Statement block{.kind = Statement::Kind::choose};
      block.branches.push_back({std::nullopt, last_block("endgeneration")});
      return block;
    }
    if ((word == "break" || word == "continue") && loops_ > 0) {
      close();
      return {.kind = word == "break" ? Statement::Kind::stop : Statement::Kind::next};
    }
    refuse(fmt::format("the statement \"{}\" here", word));
  }

  Body block(Words closers) {
    close();
    return body(closers);
  }

  Body last_block(std::string_view closer) {
    Body statements = block({closer});
    take();
    close();
    return statements;
  }

  Statement finish_with_else(Statement statement, std::string_view closer) {
    if (take().text == "else") {
      statement.branches.push_back({std::nullopt, last_block(closer)});
    } else {
      close();
    }
    return statement;
  }

  Statement choice() {
    Statement choice{.kind = Statement::Kind::choose};
    do {
      choice.branches.push_back({expression(), block({"endif", "elif", "else"})});
    } while (accept("elif"));
    return finish_with_else(std::move(choice), "endif");
  }

  std::vector<std::string> targets() {
    const bool enclosed = accept("(");
    std::vector<std::string> names{name()};
    while (accept(",")) names.push_back(name());
    if (enclosed) expect(")");
    return names;
  }

  Statement loop() {
    Statement loop{.kind = Statement::Kind::loop, .targets = targets()};
    expect("in");
    loop.value = binary(0);
    Branch& branch = loop.branches.emplace_back();
    if (accept("if")) branch.condition = expression();
    if (at("recursive")) refuse("a recursive loop");
    branch.body = scoped(loops_ + 1, [&] { return block({"endfor", "else"}); });
    return finish_with_else(std::move(loop), "endfor");
  }

  Statement assignment() {
    Statement assignment{.kind = Statement::Kind::assign, .targets = targets()};
    if (assignment.targets.size() == 1 && accept(".")) assignment.member = name();
    if (accept("=")) {
      assignment.value = tuple();
      close();
    } else {
      assignment.branches.push_back(
          {std::nullopt, scoped(0, [&] { return last_block("endset"); })});
    }
    return assignment;
  }

  Statement macro() {
    Statement macro{.kind = Statement::Kind::define, .value = {Form::list, name()}};
    expect("(");
    while (!accept(")")) {
      const std::string parameter = name();
      Expression fallback = accept("=") ? expression() : constant(Undefined{parameter});
      fallback.keyword = parameter;
      add_operand(macro.value, std::move(fallback));
      if (!at(")")) expect(",");
    }
    macro.branches.push_back({std::nullopt, scoped(0, [&] { return last_block("endmacro"); })});
    return macro;
  }

  /// Reads a body with variables of its own, in which `loops` loops can be left.
  template <typename Read>
  Body scoped(int loops, const Read& read) {
    const int outer_loops = std::exchange(loops_, loops);
    ++scopes_;
    Body statements = read();
    --scopes_;
    loops_ = outer_loops;
    return statements;
  }

  // Expressions, loosest first.

  void add_operand(Expression& parent, Expression operand) const {
    parent.height = std::max(parent.height, operand.height + 1);
    if (parent.height > max_height) refuse("an expression this long");
    parent.operands.push_back(std::move(operand));
  }

  template <typename... Operands>
  Expression make(Form form, std::string name, Operands... operands) const {
    Expression result{form, std::move(name)};
    (add_operand(result, std::move(operands)), ...);
    return result;
  }

  Expression tuple() {
    Expression first = expression();
    if (!at(",")) return first;
    Expression list = make(Form::list, "", std::move(first));
    while (accept(",") && !at(")")) add_operand(list, expression());
    return list;
  }

  Expression expression() {
    const Nested nested(*this);
    Expression value = binary(0);
    while (accept("if")) {
      Expression condition = binary(0);
      value = make(Form::conditional, "", std::move(value), std::move(condition));
      add_operand(value, accept("else") ? expression() : constant(Undefined{"else"}));
    }
    return value;
  }

  Expression binary(std::size_t level) {
    if (level == binary_levels.size()) return filtered(unary());
    const bool compares = level == comparison_level;
    if (compares && accept("not")) {
      const Nested nested(*this);
      return make(Form::negation, "", binary(level));
    }
    Expression left = binary(level + 1);
    for (bool first = true;; first = false) {
      const bool negated = compares && at("not") && at("in", 1) && accept("not");
      if (std::ranges::none_of(binary_levels[level], [&](auto word) { return at(word); }))
        return left;
      if (compares && !first) refuse("a chain of comparisons");
      left = make(Form::binary, take().text, std::move(left));
      add_operand(left, binary(level + 1));
      if (negated) left = make(Form::negation, "", std::move(left));
    }
  }

  Expression filtered(Expression value) {
    while (at_any({"|", "is"})) {
      const bool is_test = take().text == "is";
      const bool negated = is_test && accept("not");
      value = make(is_test ? Form::test : Form::filter, name(), std::move(value));
      if (at("(")) {
        arguments(value);
      } else if (is_test && starts_argument()) {
        add_operand(value, postfix(primary()));
      }
      if (negated) value = make(Form::negation, "", std::move(value));
    }
    return value;
  }

  /// A test may take one argument without brackets, as in `x is equalto 1`.
  bool starts_argument() const {
    if (peek().kind == Token::Kind::name) return !at_any({"and", "or", "if", "else", "is"});
    return peek().kind == Token::Kind::string || peek().kind == Token::Kind::number ||
           at_any({"[", "{"});
  }

  Expression unary() {
    if (!at_any({"-", "+"})) return postfix(primary());
    const Nested nested(*this);
    Expression result = make(Form::binary, take().text, constant(std::int64_t{0}));
    add_operand(result, unary());
    return result;
  }

  Expression postfix(Expression value) {
    while (at_any({".", "[", "("})) {
      if (accept("[")) {
        value = subscript(std::move(value));
      } else if (!accept(".")) {
        if (value.kind != Form::variable) refuse("a call of anything but a name or a method");
        value.kind = Form::function;
        arguments(value);
      } else if (at("(", 1)) {
        value = make(Form::method, name(), std::move(value));
        arguments(value);
      } else {
        const bool is_index = peek().kind == Token::Kind::number;
        value = make(Form::item, "", std::move(value),
                     is_index ? number() : constant(Value::text(name())));
      }
    }
    return value;
  }

  Expression subscript(Expression subject) {
    const auto bound = [&] { return at_any({":", "]"}) ? constant(None{}) : expression(); };
    Expression result = make(Form::item, "", std::move(subject), bound());
    if (accept(":")) {
      result.kind = Form::slice;
      add_operand(result, bound());
      add_operand(result, accept(":") ? bound() : constant(None{}));
    }
    expect("]");
    return result;
  }

  /// Reads entries with commas between them, and maybe after the last, up to `closer`.
  void listed(std::string_view closer, auto read_entry) {
    while (!at(closer)) {
      read_entry();
      if (!accept(",")) break;
    }
    expect(closer);
  }

  void arguments(Expression& call) {
    expect("(");
    listed(")", [&] {
      std::string keyword;
      if (at("=", 1)) {
        keyword = name();
        take();
      }
      add_operand(call, expression());
      call.operands.back().keyword = std::move(keyword);
    });
  }

  Expression number() {
    const std::optional<std::int64_t> value = parse_count(peek().text);
    if (!value) refuse(fmt::format("the number {}, as it is no 64-bit integer,", peek().text));
    take();
    return constant(*value);
  }

  Expression primary() {
    if (peek().kind == Token::Kind::number) return number();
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

  Expression bracketed() {
    Expression result{Form::list};
    if (accept("(")) {
      if (!at(")")) result = tuple();
      expect(")");
    } else if (accept("[")) {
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

  std::vector<Token> tokens_;
  std::string_view origin_;
  std::size_t position_ = 0;
  int nesting_ = 0;
  int scopes_ = 0;
  int loops_ = 0;
};

}  // namespace

Body parse(std::string_view source, std::string_view origin) {
  return Parser(source, origin).body({});
}

}  // namespace warploom::text::jinja
