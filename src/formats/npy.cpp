#include "warploom/npy.h"

// The file is a magic string, a version, a length, a Python dict of that length, and the elements.

#include <algorithm>
#include <array>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/files.h"
#include "base/mapped_file.h"
#include "base/parse.h"
#include "formats/lfs_pointer.h"
#include "formats/limits.h"

namespace warploom {
namespace {

constexpr std::string_view magic = "\x93NUMPY";
constexpr std::size_t max_npy_header_bytes = 1 << 16;

struct ElementType {
  std::string_view code;  ///< NumPy's kind letter and byte count.
  DType dtype;

  std::size_t size() const { return static_cast<std::size_t>(code[1] - '0'); }
};

constexpr std::array<ElementType, 12> element_types{{
    {"f8", DType::f64},
    {"f4", DType::f32},
    {"f2", DType::f16},
    {"i8", DType::i64},
    {"i4", DType::i32},
    {"i1", DType::i8},
    {"u1", DType::u8},
    {"b1", DType::boolean},
    {"i2", DType::i16},
    {"u2", DType::u16},
    {"u4", DType::u32},
    {"u8", DType::u64},
}};

struct NpyHeader {
  ElementType type;
  bool big_endian;
  bool fortran_order;
  Shape shape;
};

/// The dict's text from the value of `key` on.
std::string_view value_of(std::string_view dict, std::string_view key) {
  const std::size_t colon = dict.find(':', dict.find(key));
  const std::string_view value = colon == dict.npos ? "" : trim(dict.substr(colon + 1));
  if (value.empty()) fail(ErrorKind::bad_data, "its header has no '{}'", key);
  return value;
}

Shape parse_shape(std::string_view text) {
  if (text[0] != '(' || text.find(')') == text.npos) {
    fail(ErrorKind::bad_data, "its shape is not a tuple");
  }
  Shape shape;
  for (std::string_view sizes = trim(text.substr(1, text.find(')') - 1)); !sizes.empty();) {
    const std::optional<std::int64_t> size = parse_count(trim(take_until(sizes, ',')));
    if (!size) fail(ErrorKind::bad_data, "its shape holds something other than sizes");
    shape.push_back(*size);
  }
  formats::check_shape(shape);
  return shape;
}

NpyHeader parse_npy_header(std::string_view dict) {
  std::string_view rest = value_of(dict, "descr");
  if (rest[0] == '[') fail(ErrorKind::unsupported, "structured arrays are not supported");
  const char quote = rest[0];
  rest.remove_prefix(1);
  const std::string_view descr = take_until(rest, quote);
  const auto* type =
      std::ranges::find(element_types, descr.substr(descr.empty() ? 0 : 1), &ElementType::code);
  if (type == element_types.end()) {
    fail(ErrorKind::unsupported,
         "the type '{}' is not supported; save floats, integers or booleans", descr);
  }
  const std::string_view fortran_order = value_of(dict, "fortran_order");
  if (!fortran_order.starts_with("True") && !fortran_order.starts_with("False")) {
    fail(ErrorKind::bad_data, "its 'fortran_order' is neither True nor False");
  }
  return {*type, descr[0] == '>', fortran_order.starts_with("True"),
          parse_shape(value_of(dict, "shape"))};
}

/// Where a file whose first axis runs fastest keeps the element with this row-major index.
std::int64_t fortran_index(const Shape& shape, std::int64_t index) {
  std::int64_t stored = 0;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    stored = stored * shape[axis] + index % shape[axis];
    index /= shape[axis];
  }
  return stored;
}

Array decode_elements(const NpyHeader& header, const std::byte* data) {
  Array array(header.type.dtype, header.shape);
  std::byte* target = array.mutable_bytes().data();
  const bool is_boolean = array.dtype() == DType::boolean;
  if (!is_boolean && !header.big_endian && !header.fortran_order) {
    std::copy_n(data, array.bytes().size(), target);
    return array;
  }
  const std::size_t size = header.type.size();
  for (std::int64_t i = 0, count = array.size(); i < count; ++i, target += size) {
    const std::byte* source =
        data + (header.fortran_order ? fortran_index(header.shape, i) : i) * size;
    std::copy_n(source, size, target);
    if (header.big_endian) std::reverse(target, target + size);
    if (is_boolean && *target != std::byte{0}) *target = std::byte{1};
  }
  return array;
}

Array decode(const MappedFile& file) {
  const std::string_view contents = file.text();
  formats::refuse_lfs_pointer(contents, "it");
  if (contents.starts_with("PK")) {
    fail(ErrorKind::unsupported, "it is an .npz archive; save one array with numpy.save");
  }
  if (!contents.starts_with(magic)) fail(ErrorKind::bad_data, "it is not a NumPy .npy file");
  const auto require_size = [&](std::size_t expected) {
    if (contents.size() >= expected) return;
    fail(ErrorKind::bad_data, "it is incomplete: it has {} bytes and needs {}", contents.size(),
         expected);
  };
  require_size(12);
  const int version = static_cast<unsigned char>(contents[6]);
  if (version < 1 || version > 3) {
    fail(ErrorKind::unsupported, "version {} of the .npy format is not supported", version);
  }
  const std::size_t dict_start = version == 1 ? 10 : 12;
  const std::size_t data_start = dict_start + little_endian(contents.substr(8, dict_start - 8));
  if (data_start - dict_start > max_npy_header_bytes) {
    fail(ErrorKind::unsupported, "its header has {} bytes, and the limit is {}",
         data_start - dict_start, max_npy_header_bytes);
  }
  require_size(data_start);
  const NpyHeader header = parse_npy_header(contents.substr(dict_start, data_start - dict_start));
  require_size(data_start + element_count(header.shape) * header.type.size());
  return decode_elements(header, file.bytes().data() + data_start);
}

}  // namespace

Array read_npy(const std::filesystem::path& path) {
  const MappedFile file(path);
  try {
    return decode(file);
  } catch (const Error& error) {
    // The caller is not to blame for an impossible shape in the file.
    fail(error.kind() == ErrorKind::invalid_argument ? ErrorKind::bad_data : error.kind(),
         "cannot read {}: {}", path.string(), error.what());
  }
}

void write_npy(const std::filesystem::path& path, const Array& array) {
  formats::check_shape(array.shape());
  const bool widens = array.dtype() == DType::bf16 || is_quantised(array.dtype());
  const Array stored = widens ? array.to(DType::f32) : array;
  const ElementType& type = *std::ranges::find(element_types, stored.dtype(), &ElementType::dtype);
  std::string sizes;
  for (const std::int64_t size : stored.shape()) sizes += fmt::format("{},", size);
  std::string dict = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({})}}",
                                 type.size() == 1 ? '|' : '<', type.code, sizes);
  // Spaces and a newline bring the elements to a multiple of 64 bytes.
  constexpr std::int64_t dict_start = 10;
  dict.resize(round_up(dict_start + std::ssize(dict) + 1, 64) - dict_start, ' ');
  dict.back() = '\n';
  const std::string version_and_length{1, 0, static_cast<char>(dict.size()),
                                       static_cast<char>(dict.size() >> 8)};
  const std::string_view elements(reinterpret_cast<const char*>(stored.bytes().data()),
                                  stored.bytes().size());
  write_file(path, {magic, version_and_length, dict, elements});
}

}  // namespace warploom
