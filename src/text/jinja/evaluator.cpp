#include "text/jinja/evaluator.h"

#include <algorithm>

#include "base/fail.h"
#include "text/jinja/builtins.h"
#include "text/jinja/loop.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/work.h"

namespace warploom::text::jinja {
namespace {

using Form = Expression::Kind;

/// Macros may recurse, so how deep the parser lets a template nest does not bound the stack.
constexpr int max_depth = 512;

/// A macro sees the scope that it was defined in, and not its caller's.
struct Scope {
  std::shared_ptr<Scope> outer;
  Variables variables;
};

class Evaluator {
 public:
  explicit Evaluator(Variables variables)
      : scope_(std::make_shared<Scope>(Scope{nullptr, std::move(variables)})) {
    scope_->variables.merge(global_functions());
  }

  int line() const { return line_; }

  MarkedText capture(const Body& body) {
    const Inner inner(*this, scope_);
    return printed_by([&] { run(body); });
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

  /// A new scope inside `outer`, for as long as it lives.
  struct Inner {
    Inner(Evaluator& owner, const std::shared_ptr<Scope>& outer)
        : evaluator(owner),
          before(std::exchange(owner.scope_, std::make_shared<Scope>(Scope{outer}))) {}
    ~Inner() { evaluator.scope_ = std::move(before); }
    Evaluator& evaluator;
    std::shared_ptr<Scope> before;
  };

  template <typename Action>
  MarkedText printed_by(const Action& action) {
    const int line = line_;
    MarkedText outer = std::exchange(output_, {});
    action();
    line_ = line;
    return std::exchange(output_, std::move(outer));
  }

  // Statements.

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
      case Statement::Kind::print: print(result_of(statement)); break;
      case Statement::Kind::assign: bind(statement.target, result_of(statement)); break;
      case Statement::Kind::define: bind(statement.target, macro_of(statement)); break;
      case Statement::Kind::call: print(call(statement.value, macro_of(statement))); break;
      case Statement::Kind::scope: return run_scoped(statement);
      case Statement::Kind::loop: return loop(statement, value_of(statement.value), 0);
      case Statement::Kind::stop: return Exit::stop;
      case Statement::Kind::next: return Exit::next;
      case Statement::Kind::choose:
        for (const Branch& branch : statement.branches) {
          if (holds(branch)) return run(branch.body);
        }
    }
    return Exit::normal;
  }

  void print(const Value& value) { append(output_, to_text(value)); }

  bool holds(const Branch& branch) {
    return !branch.condition || value_of(*branch.condition).truthy();
  }

  Value result_of(const Statement& statement) {
    if (!statement.branches.empty()) captured_ = capture(statement.branches[0].body);
    return value_of(statement.value);
  }

  Exit run_scoped(const Statement& statement) {
    const Value values = value_of(statement.value);
    const Inner inner(*this, scope_);
    bind(statement.target, values);
    return run(statement.branches[0].body);
  }

  void bind(const Expression& target, const Value& value) {
    spend(step_work);
    if (target.kind == Form::variable) {
      scope_->variables[target.name] = value;
    } else if (target.kind == Form::attribute) {
      const Value owner = value_of(target.operands[0]);
      if (owner.object() == nullptr || owner.object()->kind != namespace_kind) {
        fail(ErrorKind::bad_data, "cannot set \"{}\" of {}", target.name, owner.describe());
      }
      owner.object()->attributes[target.name] = value;
    } else {
      const List values = value.items();
      if (values.size() != target.operands.size()) {
        fail(ErrorKind::bad_data, "cannot unpack {} values into {}", values.size(),
             target.operands.size());
      }
      for (std::size_t at = 0; at < values.size(); ++at) bind(target.operands[at], values[at]);
    }
  }

  /// Each pass has a scope of its own, so nothing that it sets is seen by the next or afterwards.
  Exit loop(const Statement& statement, const Value& sequence, std::int64_t depth) {
    const Branch& main = statement.branches[0];
    const auto state = std::make_shared<Loop>(Loop{sequence.items(), depth});
    if (main.condition) {
      const Inner inner(*this, scope_);
      List kept;
      for (const Value& item : state->items) {
        bind(statement.target, item);
        if (holds(main)) kept.push_back(item);
      }
      state->items = std::move(kept);
    }
    if (state->items.empty()) {
      const Inner inner(*this, scope_);
      return statement.branches.size() > 1 ? run(statement.branches[1].body) : Exit::normal;
    }
    Object& object = loop_object(state);
    if (statement.is_recursive) {
      object.call = [this, &statement, depth, home = scope_](const Call& call) -> Value {
        const Inner inner(*this, home);
        return printed_by([&] { loop(statement, call.bind({"iterable"})[0], depth + 1); });
      };
    }
    for (std::int64_t index = 0; index < std::ssize(state->items); ++index) {
      spend(2 * step_work);
      state->index = index;
      const Inner inner(*this, scope_);
      scope_->variables["loop"] = object;
      bind(statement.target, state->items[index]);
      if (run(main.body) == Exit::stop) break;
    }
    return Exit::normal;
  }

  // Macros.

  Value macro_of(const Statement& statement) {
    return Heap::make({"a macro",
                       [this, &statement, home = scope_](const Call& call) -> Value {
                         const Inner inner(*this, home);
                         take_arguments(statement, call);
                         return printed_by([&] { run(statement.branches[0].body); });
                       },
                       {{"name", Value::text(statement.target.name)}}});
  }

  void take_arguments(const Statement& macro, const Call& call) {
    const std::vector<Expression>& parameters = macro.signature.parameters;
    const std::string& title = macro.target.name;
    spend((1 + call.named.size()) * (1 + parameters.size()) * item_work);
    Variables& variables = scope_->variables;
    List varargs;
    for (std::size_t at = 0; at < call.positional.size(); ++at) {
      (at < parameters.size() ? variables[parameters[at].keyword] : varargs.emplace_back()) =
          call.positional[at];
    }
    if (!varargs.empty() && !macro.signature.reads_varargs) {
      fail(ErrorKind::bad_data, "{} takes at most {} arguments", title, parameters.size());
    }
    Members kwargs;
    for (const auto& [name, value] : call.named) {
      const bool is_known =
          name == "caller" || std::ranges::count(parameters, name, &Expression::keyword) > 0;
      if (is_known && variables.emplace(name, value).second) continue;
      if (!macro.signature.reads_kwargs) {
        fail(ErrorKind::bad_data, "{} takes no further argument \"{}\"", title, name);
      }
      kwargs.emplace_back(MarkedText(name, true), value);
    }
    if (macro.signature.reads_varargs) variables.emplace("varargs", Value(varargs, Flavour::tuple));
    if (macro.signature.reads_kwargs) variables.emplace("kwargs", kwargs);
    for (const Expression& parameter : parameters) {
      if (!variables.contains(parameter.keyword)) {
        variables.emplace(parameter.keyword, value_of(parameter));
      }
    }
  }

  // Expressions.

  Value look_up(const std::string& name) const {
    for (const Scope* scope = scope_.get(); scope != nullptr; scope = scope->outer.get()) {
      const auto found = scope->variables.find(name);
      if (found != scope->variables.end()) return found->second;
    }
    return Undefined{name};
  }

  Value value_of(const Expression& expression) {
    const Deeper deeper(depth_);
    spend(step_work);
    const std::vector<Expression>& operands = expression.operands;
    switch (expression.kind) {
      case Form::constant: return expression.constant;
      case Form::variable: return look_up(expression.name);
      case Form::captured: return captured_;
      case Form::list: return values_of(operands);
      case Form::tuple: return {values_of(operands), Flavour::tuple};
      case Form::dict: return dict(values_of(operands));
      case Form::attribute: return attribute_of(value_of(operands[0]), expression.constant);
      case Form::item:
      case Form::slice: return subscript(values_of(operands));
      case Form::negation: return !value_of(operands[0]).truthy();
      case Form::binary: return binary(expression);
      case Form::comparisons: return all_hold(operands);
      case Form::conditional: return value_of(operands[value_of(operands[1]).truthy() ? 0 : 2]);
      default: return call(expression, {});
    }
  }

  List values_of(const std::vector<Expression>& operands) {
    List values;
    values.reserve(operands.size());
    for (const Expression& operand : operands) values.push_back(value_of(operand));
    return values;
  }

  static Value dict(const List& entries) {
    Members members;
    for (std::size_t at = 0; at < entries.size(); at += 2) {
      set_member(members, entries[at], entries[at + 1]);
    }
    return members;
  }

  static Value subscript(const List& values) {
    return values.size() == 2 ? item_of(values[0], values[1])
                              : slice_of(values[0], values[1], values[2], values[3]);
  }

  Value binary(const Expression& expression) {
    const std::string& symbol = expression.name;
    const Value left = value_of(expression.operands[0]);
    if (symbol == "and" || symbol == "or") {
      return left.truthy() == (symbol == "or") ? left : value_of(expression.operands[1]);
    }
    return apply_operator(symbol, left, value_of(expression.operands[1]));
  }

  bool all_hold(const std::vector<Expression>& operands) {
    Value left = value_of(operands[0]);
    for (std::size_t at = 1; at < operands.size(); ++at) {
      Value right = value_of(operands[at]);
      if (!apply_operator(operands[at].keyword, left, right).truthy()) return false;
      left = std::move(right);
    }
    return true;
  }

  Call arguments(const Expression& expression) {
    Call call{expression.name};
    for (std::size_t at = 1; at < expression.operands.size(); ++at) {
      const std::string& keyword = expression.operands[at].keyword;
      const Value value = value_of(expression.operands[at]);
      if (keyword.empty()) {
        call.positional.push_back(value);
      } else if (keyword == "*") {
        std::ranges::move(value.items(), std::back_inserter(call.positional));
      } else if (keyword == "**") {
        for (const Value& key : value.items()) {
          call.named.emplace_back(to_text(key).bytes(), item_of(value, key));
        }
      } else {
        call.named.emplace_back(keyword, value);
      }
    }
    return call;
  }

  Value call(const Expression& expression, const Value& caller) {
    const Value subject = value_of(expression.operands[0]);
    Call given = arguments(expression);
    if (!caller.is<Undefined>()) given.named.emplace_back("caller", caller);
    if (expression.kind == Form::test) return call_test(subject, given);
    if (expression.kind == Form::filter) return call_filter(subject, given);
    if (expression.kind == Form::method) return call_method(subject, given);
    if (subject.object() == nullptr || !subject.object()->call) {
      fail(ErrorKind::bad_data, "cannot call {}", subject.describe());
    }
    return subject.object()->call(given);
  }

  std::shared_ptr<Scope> scope_;
  MarkedText output_;
  Value captured_;
  int depth_ = 0;
  int line_ = 0;
};

}  // namespace

MarkedText evaluate(const Body& body, Variables variables, std::string_view origin) {
  const WorkMeter meter;
  Heap heap;  // NOLINT(misc-const-correctness): Heap::make changes it.
  Evaluator evaluator(std::move(variables));
  try {
    return evaluator.capture(body);
  } catch (const Error& error) {
    fail(error.kind(), "{}, line {}: {}", origin, evaluator.line(), error.what());
  }
}

}  // namespace warploom::text::jinja
