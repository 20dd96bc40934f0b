#include "text/jinja/parser.h"

#include "base/fail.h"
#include "text/jinja/expression_parser.h"

namespace warploom::text::jinja {
namespace {

class Parser : ExpressionParser {
 public:
  using ExpressionParser::ExpressionParser;

  /// Reads up to a tag that starts with one of `closers`, and stops before that word.
  Body body(Words closers) {
    const Nested nested(*this);
    Body statements;
    while (peek().kind != Token::Kind::end) {
      const Token& token = take();
      Statement next;
      if (token.kind == Token::Kind::text) {
        next.value.constant = Value::text(token.text);
      } else if (token.kind == Token::Kind::open_print) {
        next = print();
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
  using Kind = Statement::Kind;

  void close() {
    if (peek().kind != Token::Kind::close) unexpected("the end of the tag");
    take();
  }

  // Each statement starts after its first word, and reads to the end of its last tag.

  Statement statement() {
    const std::string word = name();
    if (word == "if") return choice();
    if (word == "for") return loop();
    if (word == "set") return assignment();
    if (word == "macro") return macro();
    if (word == "call") return call();
    if (word == "with") return with();
    if (word == "print") return print();
    if (word == "filter") return capturing({}, filter({Form::captured}), "endfilter");
    // The first marks the assistant's text for training, and nothing can extend the second.
    if (word == "generation") return scope({Form::tuple}, {Form::tuple}, "endgeneration");
    if (word == "block") {
      name();
      accept("scoped");
      return scope({Form::tuple}, {Form::tuple}, "endblock");
    }
    if ((word == "break" || word == "continue") && loops_ > 0) {
      close();
      return {.kind = word == "break" ? Kind::stop : Kind::next};
    }
    refuse(fmt::format("the statement \"{}\" here", word));
  }

  Body block(Words closers) {
    accept(":");
    close();
    return body(closers);
  }

  Body last_block(std::string_view closer) {
    Body statements = block({closer});
    if (take().text == "endblock" && peek().kind == Token::Kind::name) take();
    close();
    return statements;
  }

  /// A block from which no loop around it can be left.
  Branch closed_block(std::string_view closer) {
    const int outer_loops = std::exchange(loops_, 0);
    Body statements = last_block(closer);
    loops_ = outer_loops;
    return {std::nullopt, std::move(statements)};
  }

  Statement finish_with_else(Statement statement, std::string_view closer) {
    if (take().text == "else") {
      statement.branches.push_back({std::nullopt, last_block(closer)});
    } else {
      close();
    }
    return statement;
  }

  Statement print() {
    Statement print{.value = tuple()};
    close();
    return print;
  }

  Statement choice() {
    Statement choice{.kind = Kind::choose};
    do {
      choice.branches.push_back({tuple(), block({"endif", "elif", "else"})});
    } while (accept("elif"));
    return finish_with_else(std::move(choice), "endif");
  }

  Expression one_target() {
    if (accept("(")) {
      Expression inner = targets();
      expect(")");
      return inner;
    }
    Expression variable{Form::variable, name()};
    if (!accept(".")) return variable;
    Expression member{Form::attribute, name()};
    add_operand(member, std::move(variable));
    return member;
  }

  Expression targets() {
    const Nested nested(*this);
    Expression first = one_target();
    if (!at(",")) return first;
    Expression all{Form::tuple};
    add_operand(all, std::move(first));
    while (accept(",") && !at_any({")", "=", "in"})) add_operand(all, one_target());
    return all;
  }

  Statement loop() {
    Statement loop{.kind = Kind::loop, .target = targets()};
    expect("in");
    loop.value = tuple(false);
    Branch& branch = loop.branches.emplace_back();
    if (accept("if")) branch.condition = expression();
    loop.is_recursive = accept("recursive");
    ++loops_;
    branch.body = block({"endfor", "else"});
    --loops_;
    return finish_with_else(std::move(loop), "endfor");
  }

  /// Gives `statement` a block, whose text goes through `value` and any further filters.
  Statement capturing(Statement statement, Expression value, std::string_view closer) {
    while (accept("|")) value = filter(std::move(value));
    statement.value = std::move(value);
    statement.branches.push_back(closed_block(closer));
    return statement;
  }

  Statement assignment() {
    Statement assignment{.kind = Kind::assign, .target = targets()};
    if (!accept("=")) return capturing(std::move(assignment), {Form::captured}, "endset");
    assignment.value = tuple();
    close();
    return assignment;
  }

  Statement scope(Expression target, Expression value, std::string_view closer) {
    Statement scope{.kind = Kind::scope, .value = std::move(value), .target = std::move(target)};
    scope.branches.push_back({std::nullopt, last_block(closer)});
    return scope;
  }

  Statement with() {
    Expression names{Form::tuple}, values{Form::tuple};
    while (peek().kind != Token::Kind::close) {
      if (!names.operands.empty()) expect(",");
      add_operand(names, targets());
      expect("=");
      add_operand(values, expression());
    }
    return scope(std::move(names), std::move(values), "endwith");
  }

  void read_parameters(Signature& signature) {
    expect("(");
    listed(")", [&] {
      const std::string parameter = name();
      signature.parameters.push_back(accept("=") ? expression()
                                                 : Expression{.constant = Undefined{parameter}});
      signature.parameters.back().keyword = parameter;
    });
  }

  Statement with_callable_block(Statement statement, std::string_view closer) {
    const std::size_t start = position();
    statement.branches.push_back(closed_block(closer));
    statement.signature.reads_varargs = has_named_since(start, "varargs");
    statement.signature.reads_kwargs = has_named_since(start, "kwargs");
    return statement;
  }

  Statement macro() {
    Statement macro{.kind = Kind::define, .target = {Form::variable, name()}};
    read_parameters(macro.signature);
    return with_callable_block(std::move(macro), "endmacro");
  }

  Statement call() {
    Statement call{.kind = Kind::call, .target = {Form::variable, "caller"}};
    if (at("(")) read_parameters(call.signature);
    call.value = expression();
    if (call.value.kind != Form::call && call.value.kind != Form::method) unexpected("a call");
    return with_callable_block(std::move(call), "endcall");
  }

  int loops_ = 0;  ///< How many `break` could leave.
};

}  // namespace

Body parse(std::string_view source, std::string_view origin) {
  return Parser(source, origin).body({});
}

}  // namespace warploom::text::jinja
