#include "import/torch/expression.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>

#include "base/parse.h"
#include "import/torch/arithmetic.h"

namespace warploom::torch {
namespace {

constexpr int max_depth = 200;

struct Infix {
  std::string_view token;
  int precedence;
};

// Python's. A token comes before those that it starts with.
constexpr int negation = 3, sign = 7;
constexpr auto infixes = std::to_array<Infix>({
    {"or", 1},
    {"and", 2},
    {"==", 4},
    {"!=", 4},
    {"<=", 4},
    {">=", 4},
    {"<", 4},
    {">", 4},
    {"+", 5},
    {"-", 5},
    {"**", 8},
    {"*", 6},
    {"//", 6},
    {"/", 6},
    {"%", 6},
});

bool is_word(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '.';
}

template <typename T>
std::optional<T> number_from(std::string_view text) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc{} && end == text.data() + text.size() ? std::optional(value)
                                                                  : std::nullopt;
}

Expression leaf(std::string_view text) {
  if (text == "True" || text == "true") return {.integer = 1};
  if (text == "False" || text == "false") return {.integer = 0};
  if (const auto integer = number_from<std::int64_t>(text)) return {.integer = integer};
  return {.name = std::string(text), .real = number_from<double>(text)};
}

Expression applied(std::string_view name, Expression first, std::optional<Expression> second = {}) {
  Expression call{std::string(name)};
  call.operands.push_back(std::move(first));
  if (second) call.operands.push_back(std::move(*second));
  return call;
}

class Parser {
 public:
  explicit Parser(std::string_view text) : rest_(text) {}

  std::optional<Expression> whole() {
    Expression result = conditional(0);
    return failed_ || !trim(rest_).empty() ? std::nullopt : std::optional(std::move(result));
  }

 private:
  bool sees(std::string_view token) {
    rest_ = trim(rest_);
    return !failed_ && rest_.starts_with(token) &&
           !(is_word(token.back()) && rest_.size() > token.size() && is_word(rest_[token.size()]));
  }

  bool takes(std::string_view token) {
    const bool is_next = sees(token);
    if (is_next) rest_.remove_prefix(token.size());
    return is_next;
  }

  void expect(std::string_view token) { failed_ = !takes(token); }

  Expression conditional(int depth) {
    Expression value = binary(0, depth);
    if (!takes("if")) return value;
    Expression choice = applied("if", binary(0, depth + 1), std::move(value));
    expect("else");
    choice.operands.push_back(conditional(depth + 1));
    return choice;
  }

  /// Takes the operators that bind more tightly than `outer`.
  Expression binary(int outer, int depth) {
    failed_ = failed_ || depth > max_depth;
    if (failed_) return {};
    Expression left = takes("not") ? applied("not", binary(negation, depth + 1))
                      : takes("-") ? applied("negate", binary(sign, depth + 1))
                                   : primary(depth);
    while (true) {
      const auto* infix =
          std::ranges::find_if(infixes, [&](const Infix& next) { return sees(next.token); });
      if (infix == infixes.end() || infix->precedence <= outer) return left;
      takes(infix->token);
      Expression right = binary(infix->token == "**" ? sign : infix->precedence, ++depth);
      left = applied(infix->token, std::move(left), std::move(right));
    }
  }

  Expression primary(int depth) {
    if (takes("(")) {
      Expression inner = conditional(depth + 1);
      expect(")");
      return inner;
    }
    if (takes("'")) return leaf(take_until(rest_, '\''));
    const std::string_view name = word();
    failed_ = failed_ || name.empty();
    if (!takes("(")) return leaf(name);
    Expression call{std::string(name)};
    do {
      Expression operand = conditional(depth + 1);
      // Keywords are SymPy's assumptions, such as positive=True.
      if (takes("=")) {
        conditional(depth + 1);
      } else {
        call.operands.push_back(std::move(operand));
      }
    } while (takes(","));
    expect(")");
    failed_ = failed_ || call.operands.empty();
    if (name == "Symbol" && !failed_) return std::move(call.operands[0]);
    return call;
  }

  /// A number, a dotted name, or a path such as L['x'].size()[0].
  std::string_view word() {
    const bool is_path = rest_.starts_with("L[");
    const bool is_number =
        !rest_.empty() && std::isdigit(static_cast<unsigned char>(rest_[0])) != 0;
    std::size_t end = 0;
    while (end < rest_.size()) {
      const char c = rest_[end];
      if (is_word(c) || (is_number && rest_[end - 1] == 'e' && (c == '-' || c == '+'))) {
        ++end;
      } else if (is_path && (c == '[' || c == '(')) {
        end = std::min(rest_.find(c == '[' ? ']' : ')', end), rest_.size() - 1) + 1;
      } else {
        break;
      }
    }
    const std::string_view taken = rest_.substr(0, end);
    rest_.remove_prefix(end);
    return taken;
  }

  std::string_view rest_;
  bool failed_ = false;
};

}  // namespace

std::optional<Expression> parse_expression(std::string_view text) { return Parser(text).whole(); }

Value evaluate(const Expression& expression,
               const std::function<Value(const std::string&)>& value_of) {
  if (expression.integer) return Value::of_integer(*expression.integer);
  if (expression.real) return Value::of_real(*expression.real);
  if (expression.is_symbol()) return value_of(expression.name);
  Values operands;
  for (const Expression& operand : expression.operands) {
    if (operands.emplace_back(evaluate(operand, value_of)).is_none()) return {};
  }
  return calculate(expression.name, operands, /*may_read_back=*/false);
}

}  // namespace warploom::torch
