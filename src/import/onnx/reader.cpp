#include "import/onnx/reader.h"

// The schema's header is slow to compile, so it appears in this file alone.

#include <google/protobuf/arena.h>
#include <onnx.pb.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/fail.h"
#include "base/files.h"
#include "base/mapped_file.h"
#include "formats/file_source.h"
#include "formats/lfs_pointer.h"
#include "formats/limits.h"
#include "import/onnx/functions.h"
#include "import/onnx/narrow_types.h"
#include "import/onnx/node_order.h"
#include "import/onnx/wire.h"

namespace warploom::onnx {
namespace {

using ::onnx::TensorProto;
using Mapping = std::shared_ptr<const MappedFile>;

constexpr std::size_t min_mapped_bytes = std::size_t{64} << 10;

/// A mapped copy of `bytes`, in a temporary file with no name. Null if none can be written.
Mapping map_copy(std::string_view bytes) {
  try {
    const File copy = File::scratch();
    copy.write(bytes);
    return std::make_shared<MappedFile>(copy.location());
  } catch (const Error&) {
    return nullptr;
  }
}

/// Mapped pages are released once a device has prepared the weight, which memory cannot be. So
/// what ONNX has left unaligned is moved to a mapping of its own.
Array hold(const TensorType& type, std::string_view bytes, const Mapping& file) {
  const auto source = std::as_bytes(std::span(bytes));
  const bool maps = bytes.size() >= min_mapped_bytes && type.dtype != DType::boolean;
  if (maps && file && reinterpret_cast<std::uintptr_t>(bytes.data()) % size_of(type.dtype) == 0) {
    return Array::borrow(type, source.data(), file);
  }
  if (const Mapping copy = maps ? map_copy(bytes) : nullptr) {
    if (file) file->evict(source);
    return Array::borrow(type, copy->bytes().data(), copy);
  }
  Array array(type.dtype, type.shape);
  std::ranges::transform(source, array.mutable_bytes().begin(), [&](std::byte byte) {
    return type.dtype == DType::boolean && byte != std::byte{0} ? std::byte{1} : byte;
  });
  return array;
}

/// The bytes of `values`, each converted to T.
template <typename T, typename Values>
std::string packed(const Values& values) {
  const std::vector<T> converted(values.begin(), values.end());
  return {reinterpret_cast<const char*>(converted.data()), converted.size() * sizeof(T)};
}

/// The raw form of a tensor that lists its elements.
std::string listed_bytes(const TensorProto& tensor, DType dtype) {
  if (dtype == DType::f64) return packed<double>(tensor.double_data());
  if (dtype == DType::f32) return packed<float>(tensor.float_data());
  if (dtype == DType::i64) return packed<std::int64_t>(tensor.int64_data());
  if (dtype == DType::u64) return packed<std::uint64_t>(tensor.uint64_data());
  if (dtype == DType::u32) return packed<std::uint32_t>(tensor.uint64_data());
  if (dtype == DType::i32) return packed<std::int32_t>(tensor.int32_data());
  return size_of(dtype) == 2 ? packed<std::uint16_t>(tensor.int32_data())
                             : packed<std::uint8_t>(tensor.int32_data());
}

/// One byte for each element of `bits` bits. The first of a byte is in its lowest bits.
std::string unpacked(std::string_view bytes, int bits, const TensorType& type) {
  const int sign = type.dtype == DType::i8 ? 1 << (bits - 1) : 0;
  std::string elements(type.bytes(), 0);
  for (std::size_t i = 0; i < elements.size(); ++i) {
    const int code = bytes[i * bits / 8] >> i * bits % 8 & ((1 << bits) - 1);
    elements[i] = static_cast<char>((code ^ sign) - sign);
  }
  return elements;
}

/// The occurrences of a field that is newer than the schema that the build uses.
template <typename Message>
std::vector<std::string_view> newer_field(const Message& message, int field) {
  if (message.unknown_fields().empty()) return {};
  ::onnx::TypeProto::SparseTensor others;
  return parse_except(others, message.unknown_fields(), field);
}

constexpr int node_overload_field = 8, function_defaults_field = 11, function_overload_field = 13;

class Reader {
 public:
  Reader(const std::filesystem::path& path, FindData find_data)
      : file_(std::make_shared<MappedFile>(path)), find_data_(std::move(find_data)) {}

  Model model() && {
    formats::refuse_lfs_pointer(file_->text(), "it");
    refuse_cut_file(file_->text());
    google::protobuf::Arena arena;
    auto& proto = *google::protobuf::Arena::CreateMessage<::onnx::ModelProto>(&arena);
    const auto graphs = parse_except(proto, file_->text(), ::onnx::ModelProto::kGraphFieldNumber);
    if (graphs.size() != 1 || proto.opset_import().empty()) fail_to_parse();
    for (const auto& opset : proto.opset_import()) {
      if (is_standard(opset.domain())) model_.opset = opset.version();
    }
    Functions functions;
    for (const auto& given : proto.functions()) functions.insert(function(given));
    auto& graph = *google::protobuf::Arena::CreateMessage<::onnx::GraphProto>(&arena);
    const auto tensors =
        parse_except(graph, graphs[0], ::onnx::GraphProto::kInitializerFieldNumber);
    model_.body = body(graph);
    for (const std::string_view bytes : tensors) model_.body.initialisers.insert(tensor(bytes));
    for (const auto& input : graph.input()) {
      if (!model_.body.initialisers.contains(input.name())) model_.inputs.push_back(port(input));
    }
    for (const auto& output : graph.output()) model_.outputs.push_back(port(output));
    inline_functions(model_.body, functions);
    follow_narrow_types(model_, std::move(narrow_types_));
    file_->evict(file_->bytes());
    return std::move(model_);
  }

  Array only_tensor() && {
    Array array = tensor(file_->text()).second;
    if (model_.unsupported_types.empty()) return array;
    fail(ErrorKind::unsupported, "{} is not supported", *model_.unsupported_types.begin());
  }

 private:
  static bool is_standard(const std::string& domain) {
    return domain.empty() || domain == "ai.onnx";
  }

  static std::string op_name(const std::string& domain, const std::string& name,
                             const std::vector<std::string_view>& overload) {
    const std::string plain = is_standard(domain) ? name : domain + "." + name;
    return overload.empty() || overload[0].empty() ? plain : plain + ":" + std::string(overload[0]);
  }

  /// Takes note of a type that the model uses, for the value `name` if it has one.
  std::optional<DType> meet(std::int64_t element_type, const std::string& name = {}) {
    const std::optional<DType> dtype = dtype_for(element_type);
    if (narrow_bits(element_type) != 0 && !name.empty()) narrow_types_[name] = element_type;
    if (!dtype) model_.unsupported_types.insert(element_type_name(element_type));
    return dtype;
  }

  ModelPort port(const ::onnx::ValueInfoProto& proto) {
    ModelPort port{proto.name()};
    if (!proto.type().has_tensor_type()) {
      if (proto.type().has_sequence_type()) model_.unsupported_types.insert("sequence");
      if (proto.type().has_optional_type()) model_.unsupported_types.insert("optional");
      if (proto.type().has_map_type()) model_.unsupported_types.insert("map");
      if (proto.type().has_sparse_tensor_type()) model_.unsupported_types.insert("sparse tensor");
      return port;
    }
    const auto& type = proto.type().tensor_type();
    port.dtype = meet(type.elem_type(), proto.name()).value_or(DType::f32);
    if (!type.has_shape()) return port;
    formats::check_shape(Shape(type.shape().dim_size(), 1));
    port.axes.emplace();
    for (const auto& axis : type.shape().dim()) {
      const bool is_fixed = axis.has_dim_value() && axis.dim_value() >= 0;
      port.axes->push_back(
          {is_fixed ? std::optional(axis.dim_value()) : std::nullopt, axis.dim_param()});
    }
    return port;
  }

  Body body(const ::onnx::GraphProto& graph) {
    Body body;
    if (!graph.sparse_initializer().empty()) model_.unsupported_types.insert("sparse tensor");
    for (const TensorProto& proto : graph.initializer()) {
      body.initialisers.emplace(proto.name(), array(proto, proto.raw_data(), nullptr));
    }
    for (const auto& proto : graph.node()) body.nodes.push_back(node(proto));
    sort_nodes(body);
    for (const auto& input : graph.input()) body.inputs.push_back(input.name());
    for (const auto& output : graph.output()) body.outputs.push_back(output.name());
    return body;
  }

  std::pair<std::string, LocalFunction> function(const ::onnx::FunctionProto& proto) {
    // Its ops must mean the same in the model's opset, so it matters only if the model has none.
    for (const auto& opset : proto.opset_import()) {
      if (is_standard(opset.domain()) && model_.opset < 1) model_.opset = opset.version();
    }
    LocalFunction function;
    function.body.inputs.assign(proto.input().begin(), proto.input().end());
    function.body.outputs.assign(proto.output().begin(), proto.output().end());
    for (const auto& given : proto.node()) function.body.nodes.push_back(node(given));
    sort_nodes(function.body);
    for (const std::string_view bytes : newer_field(proto, function_defaults_field)) {
      auto& given =
          *google::protobuf::Arena::CreateMessage<::onnx::AttributeProto>(proto.GetArena());
      parse_except(given, bytes, 0);
      function.defaults.emplace(given.name(), attribute(given));
    }
    return {op_name(proto.domain(), proto.name(), newer_field(proto, function_overload_field)),
            std::move(function)};
  }

  Node node(const ::onnx::NodeProto& proto) {
    if (is_standard(proto.domain()) && model_.opset < 1) {
      fail(ErrorKind::bad_data, "it does not say which opset its {} is of", proto.op_type());
    }
    Node node{proto.name(),
              op_name(proto.domain(), proto.op_type(), newer_field(proto, node_overload_field)),
              {proto.input().begin(), proto.input().end()},
              {proto.output().begin(), proto.output().end()}};
    for (const auto& given : proto.attribute()) {
      const Attribute& read = node.attributes.emplace(given.name(), attribute(given)).first->second;
      if (node.op != "Cast" || given.name() != "to" || !read.reference.empty()) continue;
      for (const std::int64_t type : read.integers) meet(type);
    }
    return node;
  }

  Attribute attribute(const ::onnx::AttributeProto& proto) {
    using Kind = ::onnx::AttributeProto;
    Attribute attribute{{proto.ints().begin(), proto.ints().end()},
                        {proto.floats().begin(), proto.floats().end()},
                        {proto.strings().begin(), proto.strings().end()}};
    // Some writers leave out a value that is zero.
    if (proto.has_i() || proto.type() == Kind::INT) attribute.integers = {proto.i()};
    if (proto.has_f() || proto.type() == Kind::FLOAT) attribute.floats = {proto.f()};
    if (proto.has_s() || proto.type() == Kind::STRING) attribute.strings = {proto.s()};
    if (proto.has_t()) attribute.array = array(proto.t(), proto.t().raw_data(), nullptr);
    attribute.array_type = proto.t().data_type();
    if (proto.has_g()) attribute.body = std::make_shared<Body>(body(proto.g()));
    attribute.reference = proto.ref_attr_name();
    return attribute;
  }

  std::pair<std::string, Array> tensor(std::string_view bytes) {
    TensorProto proto;
    const auto raw = parse_except(proto, bytes, TensorProto::kRawDataFieldNumber);
    return {proto.name(), array(proto, raw.empty() ? "" : raw.back(), file_)};
  }

  /// `file` is the mapping that holds `bytes`, if one does.
  Array array(const TensorProto& proto, std::string_view bytes, Mapping file) {
    const std::optional<DType> dtype = meet(proto.data_type(), proto.name());
    if (!dtype) return {};
    const TensorType type{*dtype, {proto.dims().begin(), proto.dims().end()}};
    formats::check_shape(type.shape);
    const int bits = narrow_bits(proto.data_type());
    const std::size_t size = bits == 0 ? type.bytes() : (type.bytes() * bits + 7) / 8;
    std::string listed;
    if (proto.data_location() == TensorProto::EXTERNAL) {
      std::tie(file, bytes) = external(proto, size);
    } else if (bytes.empty()) {
      bytes = listed = listed_bytes(proto, *dtype);
      file = nullptr;
    }
    if (bytes.size() != size) {
      fail(ErrorKind::bad_data, "the tensor '{}', {}, needs {} bytes and has {}", proto.name(),
           to_string(type), size, bytes.size());
    }
    return bits == 0 ? hold(type, bytes, file) : hold(type, unpacked(bytes, bits, type), nullptr);
  }

  std::pair<Mapping, std::string_view> external(const TensorProto& proto, std::size_t size) {
    std::map<std::string, std::string> fields{{"offset", "0"}, {"length", std::to_string(size)}};
    for (const auto& entry : proto.external_data()) fields[entry.key()] = entry.value();
    std::string name = fields["location"];
    if (name.starts_with("./")) name.erase(0, 2);
    if (!formats::stays_inside(name) || !find_data_) {
      fail(ErrorKind::bad_data, "the data of '{}' is at \"{}\", outside the model's folder",
           proto.name(), name);
    }
    auto& [file, bytes_claimed] = data_files_[name];
    if (!file) file = std::make_shared<MappedFile>(find_data_(name));
    formats::refuse_lfs_pointer(file->text(), name);
    const auto offset = parse_count(fields["offset"]), length = parse_count(fields["length"]);
    if (!offset || !length || *length > std::ssize(file->text()) - *offset) {
      fail(ErrorKind::bad_data, "'{}' is {} bytes from byte {} of {}, which has only {}",
           proto.name(), fields["length"], fields["offset"], name, file->text().size());
    }
    // Tied weights share bytes, but each tensor may be copied, to align or convert it.
    constexpr std::size_t most_uses = 4, slack = 64 << 20;
    bytes_claimed += *length;
    if (bytes_claimed > most_uses * file->text().size() + slack) {
      fail(ErrorKind::unsupported, "its tensors use the bytes of {} more than {} times over", name,
           most_uses);
    }
    return {file, file->text().substr(*offset, *length)};
  }

  struct DataFile {
    Mapping file;
    std::size_t bytes_claimed = 0;
  };

  Mapping file_;
  FindData find_data_;
  std::map<std::string, DataFile> data_files_;
  NarrowTypes narrow_types_;
  Model model_;
};

constexpr std::int64_t uint4 = 21, int4 = 22, uint2 = 25, int2 = 26;

}  // namespace

std::optional<DType> dtype_for(std::int64_t element_type) {
  switch (element_type) {
    case TensorProto::DOUBLE: return DType::f64;
    case TensorProto::FLOAT: return DType::f32;
    case TensorProto::FLOAT16: return DType::f16;
    case TensorProto::BFLOAT16: return DType::bf16;
    case TensorProto::INT64: return DType::i64;
    case TensorProto::INT32: return DType::i32;
    case TensorProto::INT16: return DType::i16;
    case TensorProto::INT8:
    case int4:
    case int2: return DType::i8;
    case TensorProto::UINT64: return DType::u64;
    case TensorProto::UINT32: return DType::u32;
    case TensorProto::UINT16: return DType::u16;
    case TensorProto::UINT8:
    case uint4:
    case uint2: return DType::u8;
    case TensorProto::BOOL: return DType::boolean;
    default: return std::nullopt;
  }
}

int narrow_bits(std::int64_t element_type) {
  if (element_type == uint4 || element_type == int4) return 4;
  return element_type == uint2 || element_type == int2 ? 2 : 0;
}

// The later ones are newer than the schema that the build uses.
std::string element_type_name(std::int64_t element_type) {
  constexpr std::array names{
      "undefined",      "float",      "uint8",          "int8",       "uint16",    "int16",
      "int32",          "int64",      "string",         "bool",       "float16",   "double",
      "uint32",         "uint64",     "complex64",      "complex128", "bfloat16",  "float8e4m3fn",
      "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz", "uint4",      "int4",      "float4e2m1",
      "float8e8m0",     "uint2",      "int2",           "float6e2m3", "float6e3m2"};
  if (element_type >= 0 && element_type < std::ssize(names)) return names.at(element_type);
  return fmt::format("number {}", element_type);
}

Model read_model(const std::filesystem::path& path, const FindData& find_data) {
  Reader reader(path, find_data);
  try {
    return std::move(reader).model();
  } catch (const Error& error) {
    // The caller is not to blame for an impossible shape in the file.
    fail(error.kind() == ErrorKind::invalid_argument ? ErrorKind::bad_data : error.kind(),
         "cannot read {}: {}", path.string(), error.what());
  }
}

Array hold_copy(const TensorType& type, std::string_view bytes) {
  return hold(type, bytes, nullptr);
}

Array read_tensor(const std::filesystem::path& path) { return Reader(path, {}).only_tensor(); }

}  // namespace warploom::onnx
