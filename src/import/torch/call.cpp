#include "import/torch/call.h"

#include <algorithm>

#include "import/torch/alias.h"
#include "ir/polynomial.h"

namespace warploom::torch {

void refuse(std::string_view what) { fail(ErrorKind::unsupported, "{} is not supported", what); }

void Call::needs(Key key, std::string_view what) const {
  if (key.position >= 0) reject("argument {} must be {}", key.position, what);
  reject("'{}' must be {}", key.name, what);
}

const Value& Call::operator[](Key key) const {
  static const Value none;
  const std::size_t index =
      key.position >= 0
          ? key.position
          : std::ranges::find(node_.arguments, key.name, &Argument::name) - node_.arguments.begin();
  return index < arguments.size() ? arguments[index] : none;
}

Tensor Call::tensor(Key key) const {
  const Value& value = (*this)[key];
  if (!value.tensor && !value.is_number()) needs(key, "a tensor");
  return value.as(value.dtype());
}

Tensor Call::vector(Key key) const {
  const Tensor x = tensor(key);
  return x.rank() == 0 ? unsqueeze(x, 0) : x;
}

Tensors Call::tensors(Key key) const {
  Tensors list;
  for (const Value& item : (*this)[key].items) {
    if (!list.emplace_back(item.tensor)) needs(key, "a list of tensors");
  }
  return list;
}

Tensor Call::converted(Key key) const { return has(key) ? (*this)[key].as(dtype()) : Tensor(); }

Tensor Call::as_float(Key key) const {
  return has(key) && !is_float(dtype()) ? (*this)[key].as(DType::f64) : converted(key);
}

Tensor Call::operand(Key key) const {
  if (!has(key)) needs(key, "given");
  return (*this)[key].as(working_type(dtype()));
}

Tensor Call::operand(Key key, double otherwise) const {
  return (has(key) ? (*this)[key] : Value::of_real(otherwise)).as(working_type(dtype()));
}

Dim Call::size(Key key, const std::optional<Dim>& otherwise) const {
  const Value& value = (*this)[key];
  if (value.is_none() && otherwise) return *otherwise;
  if (!value.is_whole()) needs(key, "an integer");
  return value.integer;
}

Dims Call::sizes(Key key) const {
  const Value& value = (*this)[key];
  if (value.is_whole()) return {value.integer};
  Dims dims;
  for (const Value& item : value.items) {
    if (!item.is_whole()) needs(key, "a list of integers");
    dims.push_back(item.integer);
  }
  return dims;
}

std::int64_t Call::integer(Key key, std::optional<std::int64_t> otherwise) const {
  return !has(key) && otherwise ? *otherwise : static_cast<std::int64_t>(size(key));
}

Shape Call::integers(Key key, int count, std::optional<std::int64_t> otherwise) const {
  Shape list = sizes(key).numbers();
  if (list.empty() && otherwise) list = {*otherwise};
  if (list.size() == 1) list.resize(std::max(count, 0), list[0]);
  if (std::ssize(list) != count) needs(key, fmt::format("{} integers", count));
  return list;
}

double Call::real(Key key, std::optional<double> otherwise) const {
  const Value& value = (*this)[key];
  if (value.is_none() && otherwise) return *otherwise;
  if (value.is_whole()) return static_cast<double>(value.integer);
  if (value.late) refuse("an option that is computed as the model runs");
  if (value.kind != Value::Kind::real) needs(key, "a number");
  return value.real;
}

bool Call::flag(Key key, bool otherwise) const { return integer(key, otherwise ? 1 : 0) != 0; }

std::string Call::text(Key key, std::string_view otherwise) const {
  return has(key) ? (*this)[key].text : std::string(otherwise);
}

int Call::axis(Key key, std::optional<std::int64_t> otherwise, std::optional<int> rank) const {
  const int count = rank ? *rank : vector().rank();
  const std::int64_t given = integer(key, otherwise);
  if (given < -count || given >= count)
    needs(key, fmt::format("one of {} axes, not {}", count, given));
  return static_cast<int>(given < 0 ? given + count : given);
}

std::vector<int> Call::axes(Key key) const {
  const int rank = vector().rank();
  std::vector<int> list;
  for (const std::int64_t given : sizes(key).numbers()) {
    if (given < -rank || given >= rank)
      needs(key, fmt::format("among {} axes, not {}", rank, given));
    list.push_back(static_cast<int>(given < 0 ? given + rank : given));
  }
  return list.empty() ? ir::identity_order(rank) : list;
}

void Call::write(Key key, const Tensor& value) const {
  const Value& target = (*this)[key];
  if (!target.alias) needs(key, "a tensor");
  target.alias->write(reshape(cast(value, target.tensor.dtype()), target.tensor.dims()));
}

const TensorMeta& Call::result(std::size_t index) const {
  const TensorMeta* meta = index < result_count() ? body_.meta_of(node_.results[index]) : nullptr;
  if (meta == nullptr) reject("result {} is not declared as a tensor", index);
  return *meta;
}

std::optional<Dims> Call::result_dims(std::size_t index) const {
  return context_.symbols().resolve(result(index).sizes);
}

Dim from_front(const Dim& index, const Dim& size) {
  if (ir::has_example(index)) return index < 0 ? index + size : index;
  return index + size * min(max(-index, 0), 1);
}

Tensor trimmed(const Counted& padded) {
  return slice(padded.values, 0, 0, size_from(padded.count));
}

Tensor per_channel(const Tensor& vector, int rank) {
  require(rank >= 2, "needs [batch, channels, ...]");
  return reshape(vector, Dims{product(vector.dims())} + Dims(rank - 2, 1));
}

}  // namespace warploom::torch
