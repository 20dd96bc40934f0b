#include "warploom/weights.h"

#include <algorithm>
#include <numeric>

#include "base/fail.h"
#include "formats/quantise_policy.h"
#include "formats/weight_store.h"
#include "ir/primitives.h"
#include "warploom/ops.h"

namespace warploom {
namespace {

std::size_t edit_distance(std::string_view a, std::string_view b) {
  constexpr std::size_t longest = 128;  // A file's names may have any length.
  b = b.substr(0, longest);
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a.substr(0, longest)) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j < row.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

std::string describe_nearest(const formats::WeightStore& store, std::string_view wanted) {
  if (store.weights.empty()) return "it holds no weights at all";
  std::vector<std::pair<std::size_t, std::string_view>> ranked;
  for (const auto& [name, weight] : store.weights) {
    // The usual mistake is a prefix such as "model.", however many letters it has.
    const bool other_prefix = name.ends_with(wanted) || wanted.ends_with(name);
    ranked.emplace_back(other_prefix ? 0 : edit_distance(wanted, name), name);
  }
  std::ranges::sort(ranked);
  std::string text = "the nearest names are";
  for (std::size_t i = 0; i < std::min<std::size_t>(ranked.size(), 3); ++i) {
    text += fmt::format("{} \"{}\"", i == 0 ? "" : ",", ranked[i].second);
  }
  return text;
}

/// As the tools of ggml store it: a token of [1, D] becomes [D].
Shape without_leading_ones(Shape shape) {
  while (shape.size() > 1 && shape.front() == 1) shape.erase(shape.begin());
  return shape;
}

/// `weight` in `dtype`. The types of small range get a scale for each row, which fills that range.
Tensor quantise_with_scale(const Tensor& weight, DType dtype) {
  const float range = formats::scaled_range(dtype);
  if (range == 0) return quantise(weight, dtype);
  const Tensor scale = maximum(max(abs(weight), {-1}, true), 1e-20) / range;
  return quantise(weight / scale, dtype) * scale;
}

}  // namespace

Tensor formats::DeferredArray::tensor(const std::string& label) {
  if (!is_quantised(type_.dtype)) return constant(get(), label);
  return cast(ir::make<ir::Regrouped>({}, type_, make_, label), DType::f32);
}

const formats::StoredWeight& formats::WeightStore::at(std::string_view name) const {
  const auto found = weights.find(name);
  const bool is_usable = found != weights.end() && found->second.unsupported_type.empty();
  if (!is_usable && !foreign_packing.empty()) throw Error(ErrorKind::unsupported, foreign_packing);
  if (found == weights.end()) {
    fail(ErrorKind::not_found, "{} has no weight \"{}\"; {}", origin, name,
         describe_nearest(*this, name));
  }
  if (!found->second.unsupported_type.empty()) {
    fail(ErrorKind::unsupported,
         "the weight \"{}\" in {} has type {}, which is not supported; use a checkpoint in "
         "floats, or in a type such as Q8_0 or Q4_K",
         name, origin, found->second.unsupported_type);
  }
  return found->second;
}

Weights::Weights(std::map<std::string, Array> arrays, std::string origin) {
  auto store = std::make_shared<formats::WeightStore>();
  store->origin = origin.empty() ? "the set of weights" : std::move(origin);
  for (auto& [name, array] : arrays) store->weights[name].array = std::move(array);
  store_ = std::move(store);
}

Weights Weights::operator/(std::string_view name) const {
  Weights view(store_);
  view.scope_ = full_name(name);
  return view;
}

Weights Weights::operator/(std::int64_t index) const { return *this / std::to_string(index); }

std::vector<std::string> Weights::names() const {
  const std::string prefix = scope_.empty() ? "" : scope_ + ".";
  std::vector<std::string> names;
  for (auto entry = store_->weights.lower_bound(prefix);
       entry != store_->weights.end() && entry->first.starts_with(prefix); ++entry) {
    names.push_back(entry->first.substr(prefix.size()));
  }
  return names;
}

bool Weights::contains(std::string_view name) const {
  return store_->weights.contains(full_name(name));
}

Array Weights::array(std::string_view name) const { return store_->at(full_name(name)).values(); }

TensorType Weights::type(std::string_view name) const { return store_->at(full_name(name)).type(); }

Tensor Weights::tensor(std::string_view name) const {
  const std::string label = full_name(name);
  const formats::StoredWeight& weight = store_->at(label);
  Tensor value = weight.tensor(label);
  if (is_float(value.dtype())) value = cast(value, DType::f32);
  const bool is_as_asked = weight.quantise_to == weight.type().dtype;
  // This changes no value. It tells the compiler that FP8 was asked for, so activations may be too.
  if (is_as_asked) value = quantise(value, *weight.quantise_to);
  if (const std::optional<Array>& scale = weight.scale) {
    value = scale->shape().empty() ? value * scale->values<float>()[0]
                                   : value * constant(*scale, label + "_scale");
  }
  return weight.quantise_to && !is_as_asked ? quantise_with_scale(value, *weight.quantise_to)
                                            : value;
}

Tensor Weights::tensor(std::string_view name, const Shape& shape) const {
  if (store_->declared) {
    (*store_->declared)[full_name(name)] = shape;
    return input(full_name(name), DType::f32, shape);
  }
  Tensor weight = tensor(name);
  if (is_float(weight.dtype()) && weight.shape() == shape) return weight;
  if (is_float(weight.dtype()) && weight.shape() == without_leading_ones(shape))
    return reshape(weight, shape);
  if (!store_->foreign_packing.empty())
    throw Error(ErrorKind::unsupported, store_->foreign_packing);
  fail(ErrorKind::bad_data,
       "the weight '{}' is {}, but the config implies floats {}; the config and the weights must "
       "come from the same model",
       full_name(name), to_string(type(name)), to_string(shape));
}

Tensor Weights::optional_tensor(std::string_view name) const {
  return contains(name) ? tensor(name) : Tensor();
}

Weights Weights::quantised(DType type, const Reporter& reporter) const {
  formats::QuantisePolicy policy(type);
  const auto store = std::make_shared<formats::WeightStore>(*store_);
  for (const std::string& name : names()) {
    const std::string full = full_name(name);
    formats::StoredWeight& weight = store->weights.at(full);
    weight.quantise_to = policy.choose(
        full, {weight.packed_type.value_or(weight.type()).dtype, weight.type().shape});
    if (weight.quantise_to == weight.type().dtype && weight.quantise_to != DType::fp8)
      weight.quantise_to.reset();
  }
  policy.report(reporter);
  return Weights(store) / scope_;
}

std::string Weights::full_name(std::string_view name) const {
  return fmt::format("{}{}{}", scope_, scope_.empty() || name.empty() ? "" : ".", name);
}

std::map<std::string, Shape> declared_weights(const std::function<void(const Weights&)>& network) {
  const auto store = std::make_shared<formats::WeightStore>();
  store->origin = "a view that only takes weights with their shapes";
  store->declared = std::make_shared<std::map<std::string, Shape>>();
  network(Weights(store));
  return *store->declared;
}

}  // namespace warploom
