#include "formats/grouped_matrix.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <cstring>
#include <vector>

#include "base/arithmetic.h"
#include "base/cpus.h"
#include "base/fail.h"
#include "base/parallel.h"
#include "ir/block_formats.h"
#include "ir/composites.h"

namespace warploom::formats {
namespace {

using ir::blocks::Byte;

/// The columns of the smallest block. No block has columns of two groups.
constexpr std::int64_t run = 32;

/// However they are filled up, an i32 then counts them.
constexpr std::int64_t most_columns = 1 << 24;

/// The order in which the columns are stored: by groups, each filled up to whole runs.
struct Columns {
  std::vector<std::int32_t> group_of_run;
  /// As ir::Reordered has them, if the columns do not simply stay where they are.
  std::optional<Array> sources, places;

  std::int64_t width() const { return std::ssize(group_of_run) * run; }

  bool fills_blocks_of(std::size_t runs) const {
    for (std::size_t i = 0; i < group_of_run.size(); ++i) {
      if (group_of_run[i] != group_of_run[i / runs * runs]) return false;
    }
    return group_of_run.size() % runs == 0;
  }
};

Columns arrange_columns(const GroupedMatrix& matrix) {
  const std::int64_t count = matrix.shape.back();
  if (count > most_columns) {
    fail(ErrorKind::unsupported, "{} has more than {} columns, which is the limit",
         matrix.description, most_columns);
  }
  Columns columns;
  if (!matrix.group_of_column && count % run == 0 && matrix.group_columns % run == 0) {
    for (std::int64_t i = 0; i < count; i += run) {
      columns.group_of_run.push_back(static_cast<std::int32_t>(i / matrix.group_columns));
    }
    return columns;
  }
  std::vector<std::vector<std::int32_t>> members(matrix.groups);
  const auto given = matrix.group_of_column ? matrix.group_of_column->values<std::int32_t>()
                                            : std::span<const std::int32_t>();
  for (std::int32_t i = 0; i < count; ++i) {
    const std::int64_t group = given.empty() ? i / matrix.group_columns : given[i];
    if (group < 0 || group >= matrix.groups) {
      fail(ErrorKind::bad_data, "{} is damaged: it has {} groups, and column {} is in number {}",
           matrix.description, matrix.groups, i, group);
    }
    members[group].push_back(i);
  }
  std::vector<std::int32_t> sources, places(count);
  for (std::int32_t group = 0; group < matrix.groups; ++group) {
    for (const std::int32_t column : members[group]) {
      places[column] = static_cast<std::int32_t>(sources.size());
      sources.push_back(column);
    }
    // A repeated input leaves the scale as it is, where activations are rounded.
    while (sources.size() % run != 0) sources.push_back(sources.back());
    columns.group_of_run.resize(sources.size() / run, group);
  }
  if (columns.width() != count || !std::ranges::is_sorted(sources)) {
    columns.sources = Array({columns.width()}, sources);
    columns.places = Array({count}, places);
  }
  return columns;
}

DType block_type(const GroupedMatrix& matrix, const Columns& columns, BlockFit fit) {
  const bool is_long = columns.fills_blocks_of(128 / run);
  if (matrix.is_e4m3) return is_long ? DType::fp8_g128 : DType::fp8_g32;
  const int bits = matrix.codes.bits;
  // A spare bit takes up any zero point.
  const bool fits = fit.has_half_scales && (fit.is_centred || bits % 4 != 0);
  if (bits > 4) return fits ? DType::q8_0 : DType::int8_g32;
  if (fits) return DType::q4_0;
  return is_long ? DType::int4_g128 : fit.has_half_scales ? DType::q5_0 : DType::int4_g32;
}

/// One block of ir/block_formats.h.
template <typename F>
void write_block(const Byte* codes, float scale, std::uint32_t zero_point, Byte* block) {
  constexpr bool is_ggufs = !ir::blocks::IsFp8<F> && !ir::blocks::HasZeroPoint<F>;
  std::array<Byte, F::values> levels;
  std::memcpy(levels.data(), codes, F::values);
  if constexpr (is_ggufs) {
    const std::uint16_t half = float_to_f16(scale);
    std::memcpy(block, &half, sizeof half);
    // Q8_0's are signed.
    const auto shift = static_cast<Byte>((F::bits == 8 ? 0 : F::zero) - zero_point);
    for (Byte& level : levels) level += shift;
  } else {
    std::memcpy(block, &scale, sizeof scale);
    if (ir::blocks::HasZeroPoint<F>)
      std::memcpy(block + sizeof scale, &zero_point, sizeof zero_point);
  }
  if constexpr (std::is_same_v<F, ir::blocks::Q5_0>) {
    for (int i = 0; i < 4; ++i) {
      std::uint64_t eight = 0;
      std::memcpy(&eight, &levels[8 * i], sizeof eight);
      block[2 + i] = (eight >> 4 & 0x0101010101010101) * 0x0102040810204080 >> 56;
    }
  }
  if constexpr (F::bytes > F::values) {
    std::memcpy(block + F::bytes - F::values, levels.data(), F::values);
  } else {
    std::array<Byte, F::values / 2> pairs;
    for (int first = 0; first < F::values; first += run) {
      for (int i = 0; i < 16; ++i) {
        pairs[first / 2 + i] = (levels[first + i] & 15) | levels[first + 16 + i] << 4;
      }
    }
    std::memcpy(block + F::bytes - pairs.size(), pairs.data(), pairs.size());
  }
}

auto block_writer(DType dtype) {
  using namespace ir::blocks;
  switch (dtype) {
    case DType::q4_0: return write_block<Q4_0>;
    case DType::q5_0: return write_block<Q5_0>;
    case DType::q8_0: return write_block<Q8_0>;
    case DType::int4_g32: return write_block<INT4_G32>;
    case DType::int4_g128: return write_block<INT4_G128>;
    case DType::int8_g32: return write_block<INT8_G32>;
    case DType::fp8_g32: return write_block<FP8_G32>;
    default: return write_block<FP8_G128>;
  }
}

class Regrouper {
 public:
  Regrouper(GroupedMatrix matrix, BlockFit fit)
      : matrix_(std::move(matrix)),
        columns_(arrange_columns(matrix_)),
        type_{block_type(matrix_, columns_, fit), matrix_.shape} {
    type_.shape.back() = columns_.width();
  }

  const TensorType& type() const { return type_; }
  const Columns& columns() const { return columns_; }

  Array blocks() const {
    try {
      return make_blocks();
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::bad_data) throw;
      fail(error.kind(), "{} is damaged: {}", matrix_.description, error.what());
    }
  }

  /// With the columns in their places.
  Array floats(std::span<const std::int32_t> places) const {
    const Array stored = blocks().to(DType::f32);
    Array result(DType::f32, matrix_.shape);
    float* out = result.mutable_values<float>().data();
    for (auto row = stored.values<float>(); !row.empty(); row = row.subspan(columns_.width())) {
      for (const std::int32_t place : places) *out++ = row[place];
    }
    return result;
  }

 private:
  /// In a file that has them side by side, this many share a cache line.
  static constexpr std::int64_t band_rows = 128;

  Array make_blocks() const {
    const Array scales = matrix_.scales();
    if (!std::ranges::all_of(scales.values<float>(), [](float x) { return std::isfinite(x); })) {
      fail(ErrorKind::bad_data, "a scale is not finite");
    }
    const Array zeros = matrix_.zero_points ? matrix_.zero_points() : Array(DType::u8, {0});
    Array result(type_.dtype, type_.shape);
    auto* out = reinterpret_cast<Byte*>(result.mutable_bytes().data());
    const std::int64_t rows = matrix_.codes.rows, count = matrix_.codes.columns;
    const std::size_t row_bytes = result.bytes().size() / rows;
    for_each_in_parallel(ceil_div(rows, band_rows), usable_cpus(), [&](std::size_t band) {
      const auto first = static_cast<std::int64_t>(band) * band_rows,
                 end = std::min(first + band_rows, rows);
      std::vector<Byte> codes((end - first) * count);
      matrix_.codes.read(first, end - first, codes.data());
      for (std::int64_t row = first; row < end; ++row) {
        const std::int64_t at = first_group_of(row);
        write_row(&codes[(row - first) * count], &scales.values<float>()[at],
                  matrix_.zero_points ? &zeros.values<Byte>()[at] : nullptr, out + row * row_bytes);
      }
    });
    matrix_.codes.source.array.evict();
    return result;
  }

  std::int64_t first_group_of(std::int64_t row) const {
    const std::int64_t rows = matrix_.shape.end()[-2], size = matrix_.group_rows;
    return (row / rows * ceil_div(rows, size) + row % rows / size) * matrix_.groups;
  }

  void write_row(const Byte* codes, const float* scales, const Byte* zeros, Byte* out) const {
    const StorageBlock block = block_of(type_.dtype);
    const auto write = block_writer(type_.dtype);
    const Byte usual_zero = matrix_.is_e4m3 ? 0 : 1 << (matrix_.codes.bits - 1);
    const std::int32_t* sources =
        columns_.sources ? columns_.sources->values<std::int32_t>().data() : nullptr;
    std::array<Byte, 128> chosen{};
    for (std::int64_t at = 0; at < columns_.width(); at += block.elements, out += block.bytes) {
      const std::int32_t group = columns_.group_of_run[at / run];
      const Byte zero = zeros != nullptr ? zeros[group] : usual_zero;
      for (std::int64_t i = at; sources != nullptr && i < at + block.elements; ++i) {
        const bool is_filling = i > 0 && sources[i] == sources[i - 1];
        chosen[i - at] = is_filling ? zero : codes[sources[i]];
      }
      write(sources != nullptr ? chosen.data() : codes + at, scales[group], zero, out);
    }
  }

  GroupedMatrix matrix_;
  Columns columns_;
  TensorType type_;
};

}  // namespace

BlockFit find_block_fit(std::span<const GroupedMatrix> matrices) {
  std::atomic<bool> has_half_scales = true, is_centred = true;
  for_each_in_parallel(matrices.size(), usable_cpus(), [&](std::size_t i) {
    const GroupedMatrix& matrix = matrices[i];
    if (has_half_scales && matrix.stored_scales != DType::f16) {
      const Array scales = matrix.scales();
      const auto fits = [](float x) { return f16_to_float(float_to_f16(x)) == x; };
      if (!std::ranges::all_of(scales.values<float>(), fits)) has_half_scales = false;
    }
    if (is_centred && matrix.zero_points) {
      const Array zeros = matrix.zero_points();
      const auto is_middle = [&](Byte zero) { return zero == 1 << (matrix.codes.bits - 1); };
      if (!std::ranges::all_of(zeros.values<Byte>(), is_middle)) is_centred = false;
    }
  });
  return {has_half_scales, is_centred};
}

StoredWeight regrouped(GroupedMatrix matrix, BlockFit fit) {
  const Shape shape = matrix.shape;
  const auto regrouper = std::make_shared<const Regrouper>(std::move(matrix), fit);
  const auto blocks =
      std::make_shared<DeferredArray>(regrouper->type(), [=] { return regrouper->blocks(); });
  const Columns& columns = regrouper->columns();
  if (!columns.sources || !columns.places) return {.deferred = blocks};

  const Array sources = *columns.sources, places = *columns.places;
  const auto floats = [=] { return regrouper->floats(places.values<std::int32_t>()); };
  const auto formula = [=](const std::string& label) {
    const auto of_each_matrix = [&](const Array& order, std::string_view name) {
      const Tensor one = constant(order, label + std::string(name));
      return shape.size() == 2 ? one : expand(one, {shape[0], order.size()});
    };
    return ir::make<ir::Reordered>({blocks->tensor(label), of_each_matrix(sources, "_sources"),
                                    of_each_matrix(places, "_places")});
  };
  return {.deferred = std::make_shared<DeferredArray>(TensorType{DType::f32, shape}, floats),
          .formula = formula,
          .packed_type = regrouper->type()};
}

bool holds_scales(const StoredWeight& scales) {
  const DType dtype = scales.type().dtype;
  return scales.unsupported_type.empty() && (is_float(dtype) || dtype == DType::u8);
}

Array widened_scales(const StoredWeight& scales) {
  const Array stored = scales.deferred ? scales.deferred->make() : scales.array;
  Array floats = stored.to(DType::f32);
  if (stored.dtype() == DType::u8) {
    for (float& scale : floats.mutable_values<float>())
      scale = std::ldexp(1.0F, static_cast<int>(scale) - 127);
  }
  stored.evict();
  return floats;
}

}  // namespace warploom::formats
