#include "formats/adapted_weights.h"

#include <algorithm>

#include "base/parse.h"
#include "formats/quantise_policy.h"
#include "formats/weight_store.h"
#include "warploom/ops.h"

namespace warploom::formats {
namespace {

std::optional<std::string> applied(const Renaming& renaming, std::string_view name) {
  std::string result(renaming.to);
  std::string_view from = renaming.from;
  if (const std::size_t mark = from.find('#'); mark != from.npos) {
    if (!name.starts_with(from.substr(0, mark))) return std::nullopt;
    const std::string_view number = name.substr(mark, name.find('.', mark) - mark);
    if (!parse_count(number)) return std::nullopt;
    result.replace(result.find('#'), 1, number);
    name.remove_prefix(mark + number.size());
    from.remove_prefix(mark + 1);
  }
  if (!name.starts_with(from)) return std::nullopt;
  name.remove_prefix(from.size());
  const bool is_scope = !renaming.to.ends_with(".weight") && !renaming.to.ends_with(".bias");
  if (!name.empty() && (!is_scope || (name != ".weight" && name != ".bias"))) return std::nullopt;
  return result.append(name);
}

Array transposed(const Array& matrices, const TensorType& type) {
  constexpr std::int64_t tile = 64;
  const Array wide = matrices.to(DType::f32);
  const std::int64_t rows = type.shape.back(), columns = matrices.shape().back();
  Array result(DType::f32, type.shape);
  for (std::int64_t start = 0; start < result.size(); start += rows * columns) {
    const std::span from = wide.values<float>().subspan(start);
    const std::span to = result.mutable_values<float>().subspan(start);
    for (std::int64_t first = 0; first < rows; first += tile) {
      for (std::int64_t column = 0; column < columns; ++column) {
        for (std::int64_t row = first; row < std::min(first + tile, rows); ++row) {
          to[column * rows + row] = from[row * columns + column];
        }
      }
    }
  }
  matrices.evict();
  return result.to(type.dtype);
}

StoredWeight transposed(const StoredWeight& weight, std::string_view name) {
  TensorType type = weight.type();
  if (!is_float(type.dtype)) type.dtype = DType::f32;
  std::swap(type.shape.back(), type.shape[type.shape.size() - 2]);
  StoredWeight result = weight;
  result.deferred =
      std::make_shared<DeferredArray>(type, [=] { return transposed(weight.values(), type); });
  result.formula = [=](const std::string& label) {
    return swap_axes(weight.tensor(label), -1, -2);
  };
  if (weight.quantise_to)
    result.quantise_to = QuantisePolicy(*weight.quantise_to).choose(name, type);
  return result;
}

}  // namespace

std::optional<std::string> new_name(std::string_view name, std::span<const Renaming> renamings) {
  for (const Renaming& renaming : renamings) {
    if (std::optional<std::string> found = applied(renaming, name)) return found;
  }
  return std::nullopt;
}

Weights renamed(const Weights& scope, std::span<const Renaming> renamings) {
  const auto store = std::make_shared<WeightStore>(scope.store());
  for (const std::string& name : scope.names()) {
    const auto renaming = std::ranges::find_if(
        renamings, [&](const Renaming& r) { return applied(r, name).has_value(); });
    if (renaming == renamings.end()) continue;
    const std::string ours = *applied(*renaming, name);
    const StoredWeight weight = store->weights.extract((scope / name).scope()).mapped();
    const bool turns = renaming->transposes && !weight.is_linear && weight.type().shape.size() >= 2;
    store->weights[ours] = turns ? transposed(weight, ours) : weight;
  }
  return Weights(store);
}

}  // namespace warploom::formats
