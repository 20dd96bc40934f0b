#include "text/jinja/evaluator.h"

#include <algorithm>
#include <ranges>

#include "base/fail.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/work.h"

namespace warploom::text::jinja {
namespace {

using Form = Expression::Kind;

/// Macros may recurse, so how deep the parser lets a template nest does not bound the stack.
constexpr int max_depth = 512;

/// The value of `loop` for one pass.
Value loop_state(const List& items, std::int64_t index) {
  const std::int64_t length = std::ssize(items);
  Members state{{"index0", index},
                {"index", index + 1},
                {"revindex0", length - index - 1},
                {"revindex", length - index},
                {"first", index == 0},
                {"last", index == length - 1},
                {"length", length}};
  if (index > 0) state.emplace_back("previtem", items[index - 1]);
  if (index + 1 < length) state.emplace_back("nextitem", items[index + 1]);
  return state;
}

class Evaluator {
 public:
  explicit Evaluator(Variables variables) { scopes_.push_back(std::move(variables)); }

  int line() const { return line_; }

  MarkedText capture(const Body& body) {
    MarkedText outer = std::exchange(output_, {});
    scopes_.emplace_back();
    run(body);
    scopes_.pop_back();
    return std::exchange(output_, std::move(outer));
  }

 private:
  enum class Exit { normal, stop, next };

  struct Deeper {
    explicit Deeper(int& levels) : depth(levels) {
      if (++depth > max_depth) fail(ErrorKind::unsupported, "macros call each other too deeply");
    }
    ~Deeper() { --depth; }
    int& depth;
  };

  Exit run(const Body& body) {
    const Deeper deeper(depth_);
    for (const Statement& statement : body) {
      line_ = statement.line;
      spend(step_work);
      if (const Exit exit = run(statement); exit != Exit::normal) return exit;
    }
    return Exit::normal;
  }

  Exit run(const Statement& statement) {
    switch (statement.kind) {
      case Statement::Kind::print: append(output_, to_text(visited(statement.value))); break;
      case Statement::Kind::assign: assign(statement); break;
      case Statement::Kind::define: macros_[statement.value.name] = &statement; break;
      case Statement::Kind::loop: return loop(statement);
      case Statement::Kind::stop: return Exit::stop;
      case Statement::Kind::next: return Exit::next;
      case Statement::Kind::choose:
        for (const Branch& branch : statement.branches) {
          if (holds(branch)) return run(branch.body);
        }
    }
    return Exit::normal;
  }

  bool holds(const Branch& branch) {
    return !branch.condition || value_of(*branch.condition).truthy();
  }

  void bind(const std::vector<std::string>& targets, const Value& value) {
    spend(step_work);
    const List values = targets.size() == 1 ? List{value} : value.items();
    if (values.size() != targets.size()) {
      fail(ErrorKind::bad_data, "cannot unpack {} values into {}", values.size(), targets.size());
    }
    for (std::size_t at = 0; at < values.size(); ++at) scopes_.back()[targets[at]] = values[at];
  }

  void assign(const Statement& statement) {
    const Value value = statement.branches.empty() ? value_of(statement.value)
                                                   : capture(statement.branches[0].body);
    if (statement.member.empty()) return bind(statement.targets, value);
    const Value target = look_up(statement.targets[0]);
    if (!target.is<Namespace>() || value.is<Namespace>()) {
      fail(ErrorKind::bad_data, "cannot set \"{}\" of {} to {}", statement.member,
           target.describe(), value.describe());
    }
    (**target.as<Namespace>())[statement.member] = value;
  }

  /// Each pass has a scope of its own, so nothing that it sets is seen by the next or afterwards.
  Exit loop(const Statement& statement) {
    const Branch& main = statement.branches[0];
    const List candidates = value_of(statement.value).items();
    scopes_.emplace_back();
    List items;
    for (const Value& item : candidates) {
      bind(statement.targets, item);
      if (holds(main)) items.push_back(item);
    }
    for (std::int64_t index = 0; index < std::ssize(items); ++index) {
      spend(4 * step_work);
      scopes_.back() = {{"loop", loop_state(items, index)}};
      bind(statement.targets, items[index]);
      if (run(main.body) == Exit::stop) break;
    }
    scopes_.back().clear();
    const bool otherwise = items.empty() && statement.branches.size() > 1;
    const Exit exit = otherwise ? run(statement.branches[1].body) : Exit::normal;
    scopes_.pop_back();
    return exit;
  }

  Value look_up(const std::string& name) const {
    for (const auto& scope : std::views::reverse(scopes_)) {
      if (const auto found = scope.find(name); found != scope.end()) return found->second;
    }
    // Templates ask whether a function is defined before they call it.
    return is_function(name) || macros_.contains(name) ? Value(true) : Undefined{name};
  }

  /// For an operand that is about to be read in full.
  Value visited(const Expression& expression) {
    Value value = value_of(expression);
    spend(value.weight());
    return value;
  }

  Value value_of(const Expression& expression) {
    const Deeper deeper(depth_);
    spend(step_work);
    const std::vector<Expression>& operands = expression.operands;
    switch (expression.kind) {
      case Form::constant: return expression.constant;
      case Form::variable: return look_up(expression.name);
      case Form::list: return arguments(expression, 0).positional;
      case Form::dict: return dict(operands);
      case Form::item: return item(operands[0], operands[1]);
      case Form::slice: return slice(operands);
      case Form::negation: return !value_of(operands[0]).truthy();
      case Form::binary: return binary(expression);
      case Form::conditional: return value_of(operands[value_of(operands[1]).truthy() ? 0 : 2]);
      default: return call(expression);
    }
  }

  Value dict(const std::vector<Expression>& operands) {
    Members members;
    for (std::size_t at = 0; at < operands.size(); at += 2) {
      std::string key(visited(operands[at]).string().bytes());
      spend(members.size() * sizeof(Value));
      const auto earlier = std::ranges::find(members, key, &Members::value_type::first);
      (earlier != members.end() ? *earlier : members.emplace_back(key, Value())).second =
          value_of(operands[at + 1]);
    }
    return members;
  }

  Value item(const Expression& subject_expression, const Expression& key_expression) {
    const Value subject = value_of(subject_expression);
    return item_of(subject, value_of(key_expression));
  }

  Value slice(const std::vector<Expression>& operands) {
    const Value subject = value_of(operands[0]);
    return slice_of(subject, value_of(operands[1]), value_of(operands[2]), value_of(operands[3]));
  }

  Value binary(const Expression& expression) {
    const std::string& symbol = expression.name;
    if (symbol == "and" || symbol == "or") {
      const Value left = value_of(expression.operands[0]);
      return left.truthy() == (symbol == "or") ? left : value_of(expression.operands[1]);
    }
    const Value left = visited(expression.operands[0]);
    return apply_operator(symbol, left, visited(expression.operands[1]));
  }

  Call arguments(const Expression& expression, std::size_t first) {
    Call call{expression.name};
    for (std::size_t at = first; at < expression.operands.size(); ++at) {
      const Expression& operand = expression.operands[at];
      if (operand.keyword.empty()) {
        call.positional.push_back(visited(operand));
      } else {
        call.named.emplace_back(operand.keyword, visited(operand));
      }
    }
    return call;
  }

  /// The parameters that a call gives values for.
  static Variables passed_to(const Statement& macro, const Call& call) {
    const std::vector<Expression>& parameters = macro.value.operands;
    if (call.positional.size() > parameters.size()) {
      fail(ErrorKind::bad_data, "{} takes at most {} arguments", call.name, parameters.size());
    }
    spend(call.named.size() * parameters.size() * item_work);
    Variables passed;
    for (std::size_t at = 0; at < call.positional.size(); ++at) {
      passed[parameters[at].keyword] = call.positional[at];
    }
    for (const auto& [name, value] : call.named) {
      if (std::ranges::find(parameters, name, &Expression::keyword) == parameters.end() ||
          !passed.emplace(name, value).second) {
        fail(ErrorKind::bad_data, "{} takes no further argument \"{}\"", call.name, name);
      }
    }
    return passed;
  }

  /// A macro sees its parameters and the template's top level, but not its caller's variables.
  Value expand(const Statement& macro, const Call& call) {
    constexpr std::size_t top_scopes = 2;
    std::vector<Variables> hidden(std::make_move_iterator(scopes_.begin() + top_scopes),
                                  std::make_move_iterator(scopes_.end()));
    scopes_.resize(top_scopes);
    scopes_.push_back(passed_to(macro, call));
    for (const Expression& parameter : macro.value.operands) {
      if (!scopes_.back().contains(parameter.keyword))
        bind({parameter.keyword}, value_of(parameter));
    }
    const int caller = line_;
    MarkedText text = capture(macro.branches[0].body);
    line_ = caller;
    scopes_.pop_back();
    std::ranges::move(hidden, std::back_inserter(scopes_));
    return text;
  }

  Value call(const Expression& expression) {
    if (expression.kind == Form::function) {
      const Call given = arguments(expression, 0);
      const auto macro = macros_.find(given.name);
      return macro != macros_.end() ? expand(*macro->second, given) : call_function(given);
    }
    // Templates ask for the length of the chat once for each message, which must stay cheap.
    const bool counts = expression.name == "length" || expression.name == "count";
    const Value subject = value_of(expression.operands[0]);
    if (!counts || !subject.is<List>()) spend(subject.weight());
    const Call rest = arguments(expression, 1);
    if (expression.kind == Form::test) return call_test(subject, rest);
    return (expression.kind == Form::method ? call_method : call_filter)(subject, rest);
  }

  std::vector<Variables> scopes_;
  std::map<std::string, const Statement*> macros_;
  MarkedText output_;
  int depth_ = 0;
  int line_ = 0;
};

}  // namespace

MarkedText evaluate(const Body& body, Variables variables, std::string_view origin) {
  const WorkMeter meter;
  Evaluator evaluator(std::move(variables));
  try {
    return evaluator.capture(body);
  } catch (const Error& error) {
    fail(error.kind(), "{}, line {}: {}", origin, evaluator.line(), error.what());
  }
}

}  // namespace warploom::text::jinja
