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
    captured,  ///< What the block of a `set` or `filter` statement has printed.
    list,
    tuple,
    dict,         ///< Keys and values take turns.
    item,         ///< `a[b]`.
    attribute,    ///< `a.b`, with the name as `constant`.
    slice,        ///< The subject, start, stop and step.
    negation,     ///< `not a`.
    binary,       ///< `name` is the operator.
    comparisons,  ///< `a < b < c`. Each operand but the first has its operator as its `keyword`.
    conditional,  ///< The value, the condition and the alternative.
    call,         ///< The callee, and then the arguments.
    method,       ///< These three call `name`, and take their subject first.
    filter,
    test,
  };

  Kind kind = Kind::constant;
  std::string name;
  std::vector<Expression> operands;
  std::string keyword;  ///< The parameter that this is an argument for; "*" or "**" to unpack it.
  Value constant;
  int height = 0;
};

struct Statement;
using Body = std::vector<Statement>;

struct Branch {
  std::optional<Expression> condition;
  Body body;
};

/// Of a macro, or of the block of a `call` statement.
struct Signature {
  std::vector<Expression> parameters;  ///< The defaults, each with its name as its `keyword`.
  bool reads_varargs = false, reads_kwargs = false;
};

struct Statement {
  enum class Kind {
    print,   ///< Of `value`. Literal text is a constant.
    choose,  ///< Runs the first of the branches whose condition, if it has one, holds.
    loop,    ///< Over `value`. One branch has the filter and the body, and a second is the `else`.
    assign,  ///< Of `value` to `target`.
    scope,   ///< Runs its branch with variables of its own, after assigning as `assign` does.
    define,  ///< A macro, named by `target`.
    call,    ///< Prints the call in `value`, which gets the branch as its `caller`.
    stop,    ///< `break`.
    next,    ///< `continue`.
  };

  Kind kind = Kind::print;
  int line = 0;
  Expression value;
  Expression target;             ///< A variable, an attribute of one, or a tuple of targets.
  std::vector<Branch> branches;  ///< For `print` and `assign`, the block that `value` captures.
  Signature signature;
  bool is_recursive = false;
};

}  // namespace warploom::text::jinja
