#include "text/jinja/work.h"

#include <optional>

#include "base/fail.h"

namespace warploom::text::jinja {
namespace {

// Constructors and operators of values spend too, and they have no argument to carry it in.
constinit thread_local std::optional<std::size_t> spent;

}  // namespace

WorkMeter::WorkMeter() { spent = 0; }

WorkMeter::~WorkMeter() { spent.reset(); }

void spend(std::size_t work) {
  if (!spent) return;
  *spent += work;
  if (*spent > max_work) {
    fail(ErrorKind::unsupported, "the template takes too many steps");
  }
}

}  // namespace warploom::text::jinja
