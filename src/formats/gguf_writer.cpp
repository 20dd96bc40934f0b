#include "formats/gguf_writer.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/files.h"
#include "ir/quantise.h"

namespace warploom::formats {
namespace {

constexpr GgufTag tag_of(std::uint32_t /*value*/) { return GgufTag::u32; }
constexpr GgufTag tag_of(std::int32_t /*value*/) { return GgufTag::i32; }
constexpr GgufTag tag_of(float /*value*/) { return GgufTag::f32; }
constexpr GgufTag tag_of(bool /*value*/) { return GgufTag::boolean; }
constexpr GgufTag tag_of(const std::string& /*value*/) { return GgufTag::string; }
template <typename T>
constexpr GgufTag tag_of(const std::vector<T>& /*value*/) {
  return GgufTag::array;
}

/// All that comes before the tensors' bytes.
struct Header {
  template <typename T>
  void put(T number) {
    bytes.append(reinterpret_cast<const char*>(&number), sizeof number);
  }
  void put(GgufTag tag) { put(static_cast<std::uint32_t>(tag)); }
  void put(const std::string& text) {
    put<std::uint64_t>(text.size());
    bytes += text;
  }
  template <typename T>
  void put(const std::vector<T>& items) {
    put(tag_of(T{}));
    put<std::uint64_t>(items.size());
    for (const T& item : items) put(item);
  }

  template <typename T>
  void put_tagged(const T& value) {
    put(tag_of(value));
    put(value);
  }
  void put_tagged(const GgufEncoded& value) { bytes += value.bytes; }

  std::string bytes = "GGUF";
};

std::int64_t bytes_of(const GgufTensor& tensor) {
  return static_cast<std::int64_t>(TensorType{tensor.dtype, tensor.source.type().shape}.bytes());
}

std::string padding_after(std::int64_t bytes) {
  return std::string(round_up(bytes, gguf_default_alignment) - bytes, '\0');  // NOLINT(*-braced-*)
}

bool fits_the_table(const Shape& shape) { return !shape.empty() && shape.size() <= gguf_max_axes; }

std::string header_of(GgufMetadata metadata, const std::vector<GgufTensor>& tensors) {
  for (const GgufTensor& tensor : tensors) {
    const Shape& shape = tensor.source.type().shape;
    if (fits_the_table(shape)) continue;
    metadata.set(std::string(gguf_shape_prefix) + tensor.name,
                 std::vector<std::int32_t>(shape.begin(), shape.end()));
  }
  Header header;
  header.put<std::uint32_t>(3);
  header.put<std::uint64_t>(tensors.size());
  header.put<std::uint64_t>(metadata.entries().size());
  for (const auto& [key, value] : metadata.entries()) {
    header.put(key);
    std::visit([&](const auto& typed) { header.put_tagged(typed); }, value);
  }
  std::int64_t offset = 0;
  for (const GgufTensor& tensor : tensors) {
    Shape shape = tensor.source.type().shape;
    if (!fits_the_table(shape)) shape = {element_count(shape)};
    header.put(tensor.name);
    header.put(static_cast<std::uint32_t>(shape.size()));
    std::for_each(shape.rbegin(), shape.rend(), [&](std::int64_t size) { header.put(size); });
    header.put(gguf_type_of(tensor.dtype).number);
    header.put(offset);
    offset += round_up(bytes_of(tensor), gguf_default_alignment);
  }
  return header.bytes + padding_after(std::ssize(header.bytes));
}

std::int64_t source_row(const GgufTensor& tensor, std::int64_t row) {
  const std::int64_t run = tensor.interleaved_run;
  return run == 0 ? row : row - row % run + row % 2 * (run / 2) + row % run / 2;
}

/// The first value that is NaN or infinite, if any is.
std::optional<float> non_finite_value(const Array& rows, int threads) {
  const Array floats = ir::quantise(rows, DType::f32, threads);
  const std::span<const float> values = floats.values<float>();
  const auto found = std::ranges::find_if(values, [](float x) { return !std::isfinite(x); });
  return found != values.end() ? std::optional(*found) : std::nullopt;
}

/// Rows `first` to `first + count` of the result, from the source as a matrix.
Array convert_rows(const GgufTensor& tensor, const Array& matrix, std::int64_t first,
                   std::int64_t count, int threads) {
  const std::int64_t width = matrix.shape()[1];
  Array rows(matrix.dtype(), {count, width});
  const std::size_t row_bytes = rows.bytes().size() / count;
  std::byte* out = rows.mutable_bytes().data();
  for (std::int64_t i = 0; i < count; ++i) {
    std::memcpy(out + i * row_bytes, &matrix.bytes()[source_row(tensor, first + i) * row_bytes],
                row_bytes);
  }
  matrix.evict();
  if (!is_float(rows.dtype()) && !is_quantised(rows.dtype())) return rows.to(tensor.dtype);
  if (rows.dtype() == DType::f64) rows = rows.to(DType::f32);

  if (const std::optional<Array>& scale = tensor.source.scale; scale || tensor.offset != 0) {
    rows = ir::quantise(rows, DType::f32, threads);
    for (std::int64_t i = 0; i < count; ++i) {
      const float factor =
          scale ? scale->values<float>()[source_row(tensor, first + i) % scale->size()] : 1;
      for (float& value : rows.mutable_values<float>().subspan(i * width, width)) {
        value = value * factor + tensor.offset;
      }
    }
  }
  if (const std::optional<float> value = non_finite_value(rows, threads)) {
    fail(ErrorKind::bad_data, "a value is {}, which is not finite; the checkpoint is damaged",
         *value);
  }
  if (rows.dtype() == tensor.dtype) return rows;
  Array result = ir::quantise(rows, tensor.dtype, threads);
  if (tensor.dtype == DType::bf16 && non_finite_value(result, threads)) {
    fail(ErrorKind::unsupported, "a value is too large for bf16; use the type f32");
  }
  return result;
}

void convert(const GgufTensor& tensor, int threads, const std::function<void(const Array&)>& take) {
  const StoredWeight& source = tensor.source;
  const Array array = source.deferred ? source.deferred->make() : source.array;
  if (array.size() == 0) return;
  const bool has_rows = array.shape().size() > 1 || tensor.interleaved_run != 0;
  const std::int64_t rows = has_rows ? array.shape()[0] : 1;
  const std::int64_t width = array.size() / rows;
  // An interleaved vector is split into single elements, which only floats allow.
  const Array matrix = (width == 1 && is_quantised(array.dtype()) ? array.to(DType::f32) : array)
                           .reshaped({rows, width});
  const std::int64_t step = ceil_div(std::int64_t{4} << 20, width);
  for (std::int64_t first = 0; first < rows; first += step) {
    Array converted;
    try {
      converted = convert_rows(tensor, matrix, first, std::min(step, rows - first), threads);
    } catch (const Error& error) {
      fail(error.kind(), "in the tensor \"{}\", {}", tensor.name, error.what());
    }
    take(converted);
  }
}

}  // namespace

const GgufType& gguf_type_of(DType dtype) {
  const auto* found = std::ranges::find(gguf_types, dtype, &GgufType::dtype);
  if (found != gguf_types.end()) return *found;
  fail(ErrorKind::unsupported,
       "{} cannot be stored in a GGUF file; use a type such as q8_0, q4_k or f16",
       to_string(dtype));
}

void write_gguf(const std::filesystem::path& path, GgufContents contents, int threads,
                const Reporter& reporter) {
  const std::vector<GgufTensor>& tensors = contents.tensors;
  const std::string header = header_of(std::move(contents.metadata), tensors);
  const std::string task = "Writing " + path.filename().string();
  Progress progress{.task = task, .unit = "bytes"};
  for (const GgufTensor& tensor : tensors) progress.total += static_cast<double>(bytes_of(tensor));

  write_file_with(path, [&](const File& file) {
    file.write(header);
    for (const GgufTensor& tensor : tensors) {
      convert(tensor, threads, [&](const Array& rows) {
        file.write({reinterpret_cast<const char*>(rows.bytes().data()), rows.bytes().size()});
        progress.done += static_cast<double>(rows.bytes().size());
        reporter.progress(progress);
      });
      file.write(padding_after(bytes_of(tensor)));
    }
  });
}

}  // namespace warploom::formats
