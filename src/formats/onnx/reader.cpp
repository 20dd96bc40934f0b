#include "formats/onnx/reader.h"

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
#include "formats/onnx/node_order.h"
#include "formats/onnx/wire.h"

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
    return std::make_shared<MappedFile>(fmt::format("/proc/self/fd/{}", copy.descriptor()));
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
  if (dtype == DType::i32) return packed<std::int32_t>(tensor.int32_data());
  return is_float(dtype) ? packed<std::uint16_t>(tensor.int32_data())
                         : packed<std::uint8_t>(tensor.int32_data());
}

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
    auto& graph = *google::protobuf::Arena::CreateMessage<::onnx::GraphProto>(&arena);
    const auto tensors =
        parse_except(graph, graphs[0], ::onnx::GraphProto::kInitializerFieldNumber);
    model_.body = body(graph);
    for (const std::string_view bytes : tensors) model_.body.initialisers.insert(tensor(bytes));
    for (const auto& input : graph.input()) {
      if (!model_.body.initialisers.contains(input.name())) model_.inputs.push_back(port(input));
    }
    for (const auto& output : graph.output()) model_.outputs.push_back(port(output));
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

  /// Takes note of a type that the model uses.
  std::optional<DType> meet(std::int64_t element_type) {
    const std::optional<DType> dtype = dtype_for(element_type);
    if (!dtype) model_.unsupported_types.insert(element_type_name(element_type));
    return dtype;
  }

  OnnxPort port(const ::onnx::ValueInfoProto& proto) {
    OnnxPort port{proto.name()};
    if (!proto.type().has_tensor_type()) {
      if (proto.type().has_sequence_type()) model_.unsupported_types.insert("sequence");
      if (proto.type().has_optional_type()) model_.unsupported_types.insert("optional");
      if (proto.type().has_map_type()) model_.unsupported_types.insert("map");
      if (proto.type().has_sparse_tensor_type()) model_.unsupported_types.insert("sparse tensor");
      return port;
    }
    const auto& type = proto.type().tensor_type();
    port.dtype = meet(type.elem_type()).value_or(DType::f32);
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
    for (const auto& output : graph.output()) body.outputs.push_back(output.name());
    return body;
  }

  Node node(const ::onnx::NodeProto& proto) {
    if (is_standard(proto.domain()) && model_.opset < 1) {
      fail(ErrorKind::bad_data, "it does not say which opset its {} is of", proto.op_type());
    }
    Node node{proto.name(),
              (is_standard(proto.domain()) ? "" : proto.domain() + ".") + proto.op_type(),
              {proto.input().begin(), proto.input().end()},
              {proto.output().begin(), proto.output().end()}};
    for (const auto& given : proto.attribute()) {
      const Attribute& read = node.attributes.emplace(given.name(), attribute(given)).first->second;
      if (node.op != "Cast" || given.name() != "to") continue;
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
    if (proto.has_g()) attribute.body = std::make_shared<Body>(body(proto.g()));
    return attribute;
  }

  std::pair<std::string, Array> tensor(std::string_view bytes) {
    TensorProto proto;
    const auto raw = parse_except(proto, bytes, TensorProto::kRawDataFieldNumber);
    return {proto.name(), array(proto, raw.empty() ? "" : raw.back(), file_)};
  }

  /// `file` is the mapping that holds `bytes`, if one does.
  Array array(const TensorProto& proto, std::string_view bytes, Mapping file) {
    const std::optional<DType> dtype = meet(proto.data_type());
    if (!dtype) return {};
    const TensorType type{*dtype, {proto.dims().begin(), proto.dims().end()}};
    formats::check_shape(type.shape);
    const std::size_t size = type.bytes();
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
    return hold(type, bytes, file);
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
  Model model_;
};

}  // namespace

std::optional<DType> dtype_for(std::int64_t element_type) {
  switch (element_type) {
    case TensorProto::DOUBLE: return DType::f64;
    case TensorProto::FLOAT: return DType::f32;
    case TensorProto::FLOAT16: return DType::f16;
    case TensorProto::BFLOAT16: return DType::bf16;
    case TensorProto::INT64: return DType::i64;
    case TensorProto::INT32: return DType::i32;
    case TensorProto::INT8: return DType::i8;
    case TensorProto::UINT8: return DType::u8;
    case TensorProto::BOOL: return DType::boolean;
    default: return std::nullopt;
  }
}

// The later ones are newer than the schema that the build uses.
std::string element_type_name(std::int64_t element_type) {
  constexpr std::array names{
      "undefined",      "float",    "uint8",        "int8",           "uint16",
      "int16",          "int32",    "int64",        "string",         "bool",
      "float16",        "double",   "uint32",       "uint64",         "complex64",
      "complex128",     "bfloat16", "float8e4m3fn", "float8e4m3fnuz", "float8e5m2",
      "float8e5m2fnuz", "uint4",    "int4",         "float4e2m1",     "float8e8m0",
      "uint2",          "int2"};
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

Array read_tensor(const std::filesystem::path& path) { return Reader(path, {}).only_tensor(); }

}  // namespace warploom::onnx
