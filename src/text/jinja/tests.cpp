// What may follow `is`.

#include <array>

#include "base/fail.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"

namespace warploom::text::jinja {
namespace {

std::optional<bool> is_of_kind(const Value& subject, std::string_view kind) {
  if (kind == "defined") return !subject.is<Undefined>();
  if (kind == "undefined") return subject.is<Undefined>();
  if (kind == "none") return subject.is<None>();
  if (kind == "boolean") return subject.is<bool>();
  if (kind == "true") return subject.is<bool>() && subject.truthy();
  if (kind == "false") return subject.is<bool>() && !subject.truthy();
  if (kind == "integer") return subject.is<std::int64_t>();
  if (kind == "float") return subject.is<double>();
  if (kind == "number") return subject.is_number();
  if (kind == "string") return subject.is<MarkedText>();
  if (kind == "mapping") return subject.is<Members>();
  if (kind == "escaped") return subject.flavour() == Flavour::markup;
  if (kind == "callable") {
    return subject.is<Undefined>() || (subject.object() != nullptr && subject.object()->call);
  }
  if (kind != "iterable" && kind != "sequence") return std::nullopt;
  if (subject.flavour() == Flavour::iterator) return kind == "iterable";
  return subject.is<List>() || subject.is<Members>() || subject.is<MarkedText>() ||
         subject.is<Undefined>();
}

Value has_kind(const Value& subject, const Call& call) {
  call.bind({});
  return is_of_kind(subject, call.name).value_or(false);
}

constexpr auto comparisons = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"eq", "=="},
    {"equalto", "=="},
    {"==", "=="},
    {"ne", "!="},
    {"!=", "!="},
    {"lt", "<"},
    {"lessthan", "<"},
    {"<", "<"},
    {"le", "<="},
    {"<=", "<="},
    {"gt", ">"},
    {"greaterthan", ">"},
    {">", ">"},
    {"ge", ">="},
    {">=", ">="},
    {"in", "in"},
});

std::string_view symbol_of(std::string_view name) {
  for (const auto& [word, symbol] : comparisons) {
    if (word == name) return symbol;
  }
  return {};
}

Value compares(const Value& subject, const Call& call) {
  return apply_operator(symbol_of(call.name), subject,
                        call.bind({call.name == "in" ? "seq" : "other"})[0]);
}

Value divides(const Value& subject, const Call& call) {
  const Value divisor = call.name == "divisibleby" ? call.bind({"num"})[0] : std::int64_t{2};
  return apply_operator("%", subject, divisor) == Value(call.name == "odd");
}

/// Values have no identity here. Templates ask this of true, false and none.
Value is_same(const Value& subject, const Call& call) {
  const Value other = call.bind({"other"})[0];
  return subject.describe() == other.describe() && subject == other;
}

Value has_case(const Value& subject, const Call& call) {
  return call_method(to_text(subject), {"is" + call.name});
}

Value names_builtin(const Value& subject, const Call& call) {
  return (call.name == "test" ? find_test : find_filter)(to_text(subject).bytes()) != nullptr;
}

constexpr auto tests = std::to_array<Builtin>({
    {"odd", divides},
    {"even", divides},
    {"divisibleby", divides},
    {"sameas", is_same},
    {"lower", has_case},
    {"upper", has_case},
    {"filter", names_builtin},
    {"test", names_builtin},
});

}  // namespace

Method find_test(std::string_view name) {
  if (is_of_kind({}, name)) return has_kind;
  return symbol_of(name).empty() ? find_among(tests, name) : compares;
}

bool call_test(const Value& subject, const Call& call) {
  if (const Method test = find_test(call.name)) return test(subject, call).truthy();
  fail(ErrorKind::unsupported, "the test \"{}\" is not supported", call.name);
}

}  // namespace warploom::text::jinja
