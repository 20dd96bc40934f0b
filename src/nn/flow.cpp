#include "warploom/flow.h"

#include "base/fail.h"

namespace warploom {
namespace {

/// An error that already says where it happened, so that outer stages leave it alone.
class LocatedError : public Error {
 public:
  using Error::Error;
};

/// Gives a variable another value until the end of the scope.
template <typename T>
class Override {
 public:
  Override(T& variable, T value)
      : variable_(variable), previous_(std::exchange(variable, std::move(value))) {}
  Override(const Override&) = delete;
  Override& operator=(const Override&) = delete;
  ~Override() { variable_ = std::move(previous_); }

 private:
  T& variable_;
  T previous_;
};

}  // namespace

Tensor Flow::input(const std::string& name, DType dtype, const Dims& shape) {
  return declare(name, warploom::input(name, dtype, shape));
}

Tensor Flow::state(const std::string& name, DType dtype, const Dims& shape) {
  return declare(name, warploom::state(name, dtype, shape));
}

Tensor Flow::declare(const std::string& name, Tensor port) {
  if (!named_.emplace(name, port).second) reject("the flow already has a value named '{}'", name);
  graph_.declare(port);
  return port;
}

Flow& Flow::output(std::string name, Tensor value) {
  graph_.output(std::move(name), std::move(value));
  return *this;
}

Flow& Flow::update(Tensor written_state) {
  graph_.update(std::move(written_state));
  return *this;
}

const Tensor& Flow::value() const {
  if (!value_) reject("the flow has no current value; give it one with from()");
  return value_;
}

Flow& Flow::from(Tensor value) {
  if (!value) reject("a flow cannot continue from an absent tensor");
  value_ = std::move(value);
  return *this;
}

Flow& Flow::set(const std::string& name, Tensor value) {
  if (!value) reject("the value to be named '{}' is absent", name);
  named_.insert_or_assign(name, std::move(value));
  return *this;
}

Tensor Flow::find(std::string_view name) const {
  const auto found = named_.find(name);
  return found == named_.end() ? Tensor() : found->second;
}

Tensor Flow::get(std::string_view name) const {
  if (Tensor value = find(name)) return value;
  std::string known;
  for (const auto& [other, value] : named_) known += (known.empty() ? "" : ", ") + other;
  reject("the flow has no value named '{}'; it has: {}", name, known.empty() ? "none" : known);
}

Flow& Flow::repeat(std::string_view scope, std::int64_t count,
                   const std::function<void(Flow&, std::int64_t)>& layer) {
  if (count < 0) reject("'{}' cannot be repeated {} times", scope, count);
  for (std::int64_t index = 0; index < count; ++index) {
    enter({}, weights_ / scope / index, [&](Flow& flow) { layer(flow, index); });
  }
  return *this;
}

Flow& Flow::enter(std::string_view name, Weights weights, const Stage& body) {
  const char* separator = stage_.empty() || name.empty() ? "" : " > ";
  const Override stage(stage_, fmt::format("{}{}{}", stage_, separator, name));
  const Override scope(weights_, std::move(weights));
  try {
    body(*this);
  } catch (const LocatedError&) {
    throw;
  } catch (const Error& error) {
    throw LocatedError(error.kind(), location() + error.what());
  }
  return *this;
}

std::string Flow::location() const {
  const std::string& scope = weights_.scope();
  if (stage_.empty()) return scope.empty() ? "" : fmt::format("at weights '{}': ", scope);
  if (scope.empty()) return fmt::format("in stage '{}': ", stage_);
  return fmt::format("in stage '{}', at weights '{}': ", stage_, scope);
}

}  // namespace warploom
