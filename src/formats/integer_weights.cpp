#include "formats/integer_weights.h"

#include <algorithm>
#include <vector>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "formats/grouped_matrix.h"
#include "formats/limits.h"

namespace warploom::formats {
namespace {

using Layout = CodeMatrix::Layout;
using Method = Packing::Method;

/// Takes the tensors of one layer out of the store.
class Layer {
 public:
  /// `scope` ends in a dot.
  Layer(WeightStore& store, std::string scope) : store_(store), scope_(std::move(scope)) {}

  std::string description() const {
    return fmt::format("the weight \"{}weight\" in {}", scope_, store_.origin);
  }

  void require(bool condition, std::string_view cause) const {
    if (!condition)
      fail(ErrorKind::bad_data, "{} is damaged: {}; it has{}", description(), cause, taken_);
  }

  std::optional<StoredWeight> take_optional(std::string_view name) {
    std::optional<StoredWeight> weight = store_.take(scope_ + std::string(name));
    if (weight)
      taken_ += fmt::format("{} {} {}", taken_.empty() ? "" : ",", name, to_string(weight->type()));
    return weight;
  }

  StoredWeight take_matrix(std::string_view name) {
    const StoredWeight weight = take_optional(name).value_or(StoredWeight{});
    const Shape& shape = weight.type().shape;
    require(shape.size() == 2 && element_count(shape) > 0,
            fmt::format("it needs a matrix {}", name));
    return weight;
  }

  CodeMatrix checked(CodeMatrix matrix) const {
    require(matrix.is_whole(), "its tensors do not match each other or the config");
    return matrix;
  }

  std::int64_t group_size(std::int64_t length, std::int64_t count,
                          const std::set<std::int64_t>& stated) const {
    const std::optional<std::int64_t> size = formats::group_size(length, count, stated);
    require(size.has_value(), "the config does not tell the size of its groups");
    return size.value_or(1);
  }

  /// With act-order, the columns of a group do not lie together.
  void set_groups(GroupedMatrix& matrix, const std::optional<StoredWeight>& indices,
                  const Packing& packing) const {
    const std::int64_t columns = matrix.shape[1];
    if (indices) {
      require(is_integer(indices->type().dtype) && indices->type().shape == Shape{columns},
              "it needs the group of each column");
      const Array groups = indices->values().to(DType::i32);
      // compressed-tensors leaves them so until they are chosen.
      if (std::ranges::count(groups.values<std::int32_t>(), -1) < columns) {
        matrix.group_of_column = groups;
        return;
      }
    }
    matrix.group_columns = group_size(columns, matrix.groups, packing.group_columns);
  }

 private:
  WeightStore& store_;
  std::string scope_, taken_;
};

/// AWQ and GPTQ have their scales as [groups, rows].
GroupedMatrix with_turned_scales(Layer& layer) {
  const StoredWeight scales = layer.take_matrix("scales");
  layer.require(is_float(scales.type().dtype), "its scales are not floats");
  return {.description = layer.description(),
          .shape = {scales.type().shape[1], 0},
          .groups = scales.type().shape[0],
          .scales = [=] { return transposed_matrix<float>(widened_scales(scales)); },
          .stored_scales = scales.type().dtype};
}

GroupedMatrix read_awq(Layer& layer, const Packing& packing) {
  const StoredWeight codes = layer.take_matrix("qweight"), zeros = layer.take_matrix("qzeros");
  GroupedMatrix matrix = with_turned_scales(layer);
  const std::int64_t rows = matrix.shape[0], columns = matrix.shape[1] = codes.type().shape[0];
  matrix.codes = layer.checked({codes, Layout::awq, 4, rows, columns});
  matrix.zero_points = [points = layer.checked({zeros, Layout::awq, 4, rows, matrix.groups})] {
    return points.unpacked();
  };
  layer.set_groups(matrix, std::nullopt, packing);
  return matrix;
}

/// [groups, rows]. The one was taken from whole words, so a zero point of 0 has borrowed from its
/// neighbour; only codes of three bits were lowered each by itself.
Array raised_zero_points(CodeMatrix lowered) {
  if (lowered.bits == 3) {
    Array points = lowered.unpacked();
    for (std::uint8_t& point : points.mutable_values<std::uint8_t>()) point = (point + 1) % 8;
    return points;
  }
  Array words = lowered.source.values();
  const std::uint32_t ones = 0xFFFFFFFFU / ((1U << lowered.bits) - 1);
  for (std::int32_t& word : words.mutable_values<std::int32_t>()) {
    word = static_cast<std::int32_t>(static_cast<std::uint32_t>(word) + ones);
  }
  lowered.source.array.evict();
  lowered.source = {words};
  return lowered.unpacked();
}

GroupedMatrix read_gptq(Layer& layer, const Packing& packing) {
  const StoredWeight codes = layer.take_matrix("qweight"), zeros = layer.take_matrix("qzeros");
  const std::optional<StoredWeight> indices = layer.take_optional("g_idx");
  GroupedMatrix matrix = with_turned_scales(layer);
  const std::int64_t rows = matrix.shape[0], words = codes.type().shape[0];
  // Layers may differ in their bits, which the shapes tell.
  const std::int64_t given = indices ? element_count(indices->type().shape) : 0;
  const auto fits = [&](int bits) {
    return ceil_div(rows * bits, 32) == zeros.type().shape[1] &&
           (given == 0 || ceil_div(given * bits, 32) == words);
  };
  constexpr std::array widths{4, 8, 3, 2};
  layer.require(std::ranges::count_if(widths, fits) == 1,
                "its shapes are not those of 2, 3, 4 or 8 bits");
  const int bits = *std::ranges::find_if(widths, fits);
  matrix.shape[1] = given > 0 ? given : words * 32 / bits;
  matrix.codes = layer.checked({codes, Layout::column_words, bits, rows, matrix.shape[1]});
  const CodeMatrix points = layer.checked({zeros, Layout::row_words, bits, matrix.groups, rows});
  matrix.zero_points = [points, are_lowered = packing.lowers_zero_points] {
    return transposed_matrix<std::uint8_t>(are_lowered ? raised_zero_points(points)
                                                       : points.unpacked());
  };
  layer.set_groups(matrix, indices, packing);
  return matrix;
}

CodeMatrix read_compressed_codes(Layer& layer, const Packing& packing, bool is_packed) {
  const StoredWeight codes = layer.take_matrix(is_packed ? "weight_packed" : "weight");
  const std::optional<StoredWeight> stated = layer.take_optional("weight_shape");
  const Shape& stored = codes.type().shape;
  layer.require(!packing.integer_bits.empty(), "the config names no type of integers");
  if (!is_packed) {
    const auto bits = static_cast<int>(*packing.integer_bits.rbegin());
    return layer.checked({codes, Layout::signed_bytes, bits, stored[0], stored[1]});
  }
  const StoredWeight shape = stated.value_or(StoredWeight{});
  layer.require(is_integer(shape.type().dtype) && shape.type().shape == Shape{2},
                "it needs a weight_shape of two sizes");
  const Array sizes = shape.values().to(DType::i64);
  const std::int64_t rows = sizes.values<std::int64_t>()[0],
                     columns = sizes.values<std::int64_t>()[1];
  const auto fits = [&](std::int64_t bits) {
    return columns > 0 && columns <= max_axis_size && ceil_div(columns * bits, 32) == stored[1];
  };
  layer.require(std::ranges::count_if(packing.integer_bits, fits) == 1,
                "the config does not tell its bits");
  const auto bits = static_cast<int>(*std::ranges::find_if(packing.integer_bits, fits));
  return layer.checked({codes, Layout::row_words, bits, rows, columns});
}

GroupedMatrix read_compressed(Layer& layer, const Packing& packing, bool is_packed) {
  const CodeMatrix codes = read_compressed_codes(layer, packing, is_packed);
  const StoredWeight scales = layer.take_optional("weight_scale").value_or(StoredWeight{});
  Shape grid = scales.type().shape;
  layer.require(is_float(scales.type().dtype) && grid.size() <= 2 && element_count(grid) > 0,
                "it needs a weight_scale of floats");
  grid.resize(2, 1);
  GroupedMatrix matrix{.description = layer.description(),
                       .shape = {codes.rows, codes.columns},
                       .codes = codes,
                       .group_rows = layer.group_size(codes.rows, grid[0], packing.group_rows),
                       .groups = grid[1],
                       .scales = [=] { return widened_scales(scales); },
                       .stored_scales = scales.type().dtype};
  if (const std::optional<StoredWeight> zeros = layer.take_optional("weight_zero_point")) {
    // Where they are packed, it is along the rows.
    const bool in_words = zeros->type().dtype == DType::i32;
    const Layout layout = in_words ? Layout::column_words : Layout::signed_bytes;
    const CodeMatrix points = layer.checked(
        {*zeros, layout, codes.bits, in_words ? grid[1] : grid[0], in_words ? grid[0] : grid[1]});
    matrix.zero_points = [=] {
      return in_words ? transposed_matrix<std::uint8_t>(points.unpacked()) : points.unpacked();
    };
  }
  layer.set_groups(matrix, layer.take_optional("weight_g_idx"), packing);
  // Activations stay in floats here.
  for (const char* side : {"input_scale", "input_zero_point", "input_global_scale"})
    layer.take_optional(side);
  return matrix;
}

bool is_compressed(const WeightStore& store, const std::string& name) {
  const DType dtype = store.weights.at(name).type().dtype;
  return (name.ends_with(".weight_packed") && dtype == DType::i32) ||
         (name.ends_with(".weight") && dtype == DType::i8 &&
          store.weights.contains(name + "_scale"));
}

}  // namespace

bool has_integer_weights(const WeightStore& store) {
  return std::ranges::any_of(store.weights, [&](const auto& entry) {
    return entry.first.ends_with(".qweight") || is_compressed(store, entry.first);
  });
}

void join_integer_weights(WeightStore& store, const Packing& packing) {
  if (packing.method == Method::other) return;
  const bool is_compressed_tensors = packing.method == Method::compressed_tensors;
  std::vector<std::string> names;
  for (const auto& [name, weight] : store.weights) {
    if (is_compressed_tensors ? is_compressed(store, name) : name.ends_with(".qweight"))
      names.push_back(name);
    if (packing.method == Method::awq && name.ends_with(".act.scales")) {
      fail(ErrorKind::unsupported,
           "{} has AWQ's scales of an activation, \"{}\", which Warploom does not apply",
           store.origin, name);
    }
  }
  const auto scope_of = [](const std::string& name) { return name.substr(0, name.rfind('.') + 1); };
  std::vector<GroupedMatrix> matrices;
  for (const std::string& name : names) {
    Layer layer(store, scope_of(name));
    matrices.push_back(is_compressed_tensors
                           ? read_compressed(layer, packing, name.ends_with("_packed"))
                       : packing.method == Method::awq ? read_awq(layer, packing)
                                                       : read_gptq(layer, packing));
  }
  const BlockFit fit = find_block_fit(matrices);
  for (std::size_t i = 0; i < names.size(); ++i) {
    StoredWeight& weight = store.weights[scope_of(names[i]) + "weight"] =
        regrouped(std::move(matrices[i]), fit);
    weight.is_linear = !is_compressed_tensors;
  }
}

}  // namespace warploom::formats
