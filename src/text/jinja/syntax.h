#pragma once

#include <optional>
#include <string>
#include <vector>

#include "text/jinja/value.h"

namespace warploom::text::jinja {

struct Expression {
  enum class Kind {
    constant,
    variable,
    list,         ///< Also a tuple.
    dict,         ///< Keys and values take turns.
    item,         ///< `a[b]` or `a.b`.
    slice,        ///< The subject, start, stop and step.
    negation,     ///< `not a`.
    binary,       ///< `name` is the operator.
    conditional,  ///< The value, the condition and the alternative.
    function,     ///< These four call `name`; the last three take their subject first.
    method,
    filter,
    test,
  };

  Kind kind = Kind::constant;
  std::string name;
  std::vector<Expression> operands;
  std::string keyword;  ///< The parameter that this is an argument for, if it names one.
  Value constant;
  int height = 0;
};

struct Statement;
using Body = std::vector<Statement>;

struct Branch {
  std::optional<Expression> condition;
  Body body;
};

struct Statement {
  enum class Kind {
    print,   ///< Of `value`. Literal text is a constant.
    choose,  ///< Runs the first of the branches whose condition, if it has one, holds.
    loop,    ///< Over `value`. One branch has the filter and the body, and a second is the `else`.
    assign,  ///< Of `value` or, if there is a branch, of what that prints.
    define,  ///< A macro. `value` has its name, and for each parameter that one's default.
    stop,    ///< `break`.
    next,    ///< `continue`.
  };

  Kind kind = Kind::print;
  int line = 0;
  Expression value;
  std::vector<Branch> branches;
  std::vector<std::string> targets;  ///< More than one unpacks a list.
  std::string member;                ///< For `set namespace.member`.
};

}  // namespace warploom::text::jinja
