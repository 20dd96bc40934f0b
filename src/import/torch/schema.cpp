#include "import/torch/schema.h"

#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/utf8.h"
#include "formats/limits.h"

namespace warploom::torch {
namespace {

using Json = nlohmann::json;
using Kind = Value::Kind;

constexpr int schema_version = 8, strided_layout = 7, max_nesting = 32;
constexpr std::size_t max_json_bytes = 256 << 20;
constexpr std::int64_t typical_symbol = 1024;

std::optional<DType> dtype_for(int scalar_type) {
  using enum DType;
  static const std::map<int, DType> types{
      {1, u8},  {2, i8},   {3, i16},  {4, i32},      {5, i64},   {6, f16},  {7, f32},  {8, f64},
      {9, f16}, {10, f32}, {11, f64}, {12, boolean}, {13, bf16}, {28, u16}, {34, u32}, {35, u64}};
  const auto found = types.find(scalar_type);
  return found == types.end() ? std::nullopt : std::optional(found->second);
}

/// A union is an object with one member.
std::pair<std::string, const Json&> member_of(const Json& json) {
  if (!json.is_object() || json.size() != 1) reject("a union does not have one member");
  return {json.begin().key(), json.begin().value()};
}

const Json& optional_member(const Json& json, const char* key) {
  static const Json null;
  return json.contains(key) ? json[key] : null;
}

double real_from(const Json& json) {
  if (!json.is_string()) return json.get<double>();
  constexpr double infinity = std::numeric_limits<double>::infinity();
  return json == "Infinity" ? infinity : json == "-Infinity" ? -infinity : std::nan("");
}

Value of_text(Kind kind, std::string text) {
  Value value;
  value.kind = kind;
  value.text = std::move(text);
  return value;
}

class Reader {
 public:
  std::optional<TensorMeta> meta(const Json& json) {
    const int type = json.at("dtype");
    const std::optional<DType> dtype = dtype_for(type);
    const bool is_dense = json.value("layout", strided_layout) == strided_layout;
    if (!dtype)
      unsupported.insert(type >= 29 && type <= 33 ? "8-bit floats"
                                                  : fmt::format("the type {}", type));
    if (!is_dense) unsupported.insert("sparse tensors");
    if (!dtype || !is_dense) return std::nullopt;
    TensorMeta meta{*dtype, type >= 9 && type <= 11};
    Shape traced;
    for (const Json& item : json.at("sizes"))
      traced.push_back(meta.sizes.emplace_back(size(item)).traced);
    formats::check_shape(traced);
    for (const Json& item : json.at("strides")) meta.strides.push_back(size(item));
    if (meta.strides.size() != meta.sizes.size()) reject("a tensor lacks a stride for each axis");
    if (json.contains("storage_offset")) meta.offset = size(json["storage_offset"]);
    if (json.contains("device")) meta.device = json["device"].at("type");
    return meta;
  }

  Body body(const Json& json, int depth) {
    Body body;
    for (const Json& item : json.at("inputs")) body.inputs.push_back(value(item, depth));
    for (const Json& item : json.at("outputs")) body.outputs.push_back(value(item, depth));
    for (const Json& item : json.at("nodes")) body.nodes.push_back(node(item, depth));
    for (const auto& [name, item] : json.at("tensor_values").items()) {
      body.tensors[name] = meta(item).value_or(TensorMeta());
    }
    for (const char* key : {"sym_int_values", "sym_bool_values"}) {
      for (const auto& [name, item] : optional_member(json, key).items())
        body.integers[name] = size(item);
    }
    return body;
  }

  std::set<std::string> unsupported;

 private:
  Size size(const Json& json) {
    const auto [tag, content] = member_of(json);
    if (tag != "as_expr")
      return {nullptr, content.get<std::int64_t>(), content.get<std::int64_t>()};
    const auto [known, is_new] = formulas_.try_emplace(content.at("expr_str").get<std::string>());
    Size& size = known->second;
    if (is_new) {
      // One that cannot be read stands as a symbol, which says no more than that it varies.
      size.formula = std::make_shared<const Expression>(
          parse_expression(known->first).value_or(Expression{known->first}));
      const Json& hint = optional_member(content, "hint");
      size.traced = hint.contains("as_int") ? hint["as_int"].get<std::int64_t>() : 2;
      size.typical = typical_value(*size.formula).value_or(size.traced);
    }
    return size;
  }

  static std::optional<std::int64_t> typical_value(const Expression& formula) try {
    const Value typical =
        evaluate(formula, [](const std::string&) { return Value::of_integer(typical_symbol); });
    return typical.is_whole() ? std::optional<std::int64_t>(typical.integer) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;  // A product of many symbols overflows.
  }

  Value value(const Json& json, int depth) {
    const auto [tag, content] = member_of(json);
    return value(tag, content, depth);
  }

  Value value(const std::string& tag, const Json& json, int depth) {
    if (depth > max_nesting) reject("its graphs or lists nest more than {} deep", max_nesting);
    if (tag == "as_tensor") return of_text(Kind::reference, json.at("name"));
    if (tag == "as_name") return of_text(Kind::reference, json);
    if (tag == "as_string" || tag == "as_operator") return of_text(Kind::text, json);
    if (tag == "as_int" || tag == "as_scalar_type" || tag == "as_memory_format")
      return Value::of_integer(json.get<std::int64_t>());
    if (tag == "as_bool") return Value::of_boolean(json.get<bool>() ? 1 : 0);
    if (tag == "as_float") return Value::of_real(real_from(json));
    if (tag == "as_none" || tag == "as_device" || tag == "as_layout") return {};
    Value result;
    if (tag == "as_graph") {
      result.kind = Kind::graph;
      result.graph = std::make_shared<const Body>(body(json.at("graph"), depth + 1));
    } else if (tag == "as_complex") {
      result.kind = Kind::list;
      result.is_complex = true;
      for (const char* part : {"real", "imag"})
        result.items.push_back(Value::of_real(real_from(json.at(part))));
    } else if (json.is_array()) {
      result.kind = Kind::list;
      const std::string each = tag == "as_nested_tensors" ? "as_tensors"
                               : tag.ends_with("_lists")  ? tag.substr(0, tag.size() - 6) + "s"
                                                          : tag.substr(0, tag.size() - 1);
      for (const Json& item : json) result.items.push_back(value(each, item, depth + 1));
    } else if (tag.starts_with("as_sym_") || tag == "as_optional_tensor") {
      return value(json, depth + 1);
    } else {
      unsupported.insert(fmt::format("arguments of the kind '{}'", tag));
    }
    return result;
  }

  Node node(const Json& json, int depth) {
    Node node{.target = canonical_target(json.at("target").get<std::string>())};
    for (const Json& item : json.at("inputs")) {
      node.arguments.push_back({item.at("name"), value(item.at("arg"), depth)});
    }
    for (const Json& item : json.at("outputs")) {
      const Value result = value(item, depth);
      for (const Value& each : result.kind == Kind::list ? result.items : Values{result}) {
        node.results.push_back(each.kind == Kind::reference ? each.text : "");
      }
    }
    const Json& name = optional_member(json, "name");
    node.name = name.is_string()       ? name.get<std::string>()
                : node.results.empty() ? ""
                                       : node.results[0];
    return node;
  }

  std::unordered_map<std::string, Size> formulas_;
};

}  // namespace

void with_json(std::string_view text, const std::string& origin,
               const std::function<void(const Json&)>& read) try {
  if (text.size() > max_json_bytes) {
    fail(ErrorKind::unsupported, "{} has over {} MiB of JSON, which is the limit", origin,
         max_json_bytes >> 20);
  }
  read(Json::parse(text));
} catch (const Json::exception& error) {
  fail(ErrorKind::bad_data, "{} is damaged: {}", origin,
       repair_utf8(std::string(error.what()).substr(0, 300)));
} catch (const Error& error) {
  if (error.kind() != ErrorKind::invalid_argument) throw;
  fail(ErrorKind::bad_data, "{} is damaged: {}", origin, error.what());
}

Program program_from(const Json& json) {
  if (json.contains("schema_version")) {
    if (const int major = json["schema_version"].at("major"); major != schema_version) {
      fail(ErrorKind::unsupported,
           "the graph has version {} of torch.export's schema, and Warploom reads version {}",
           major, schema_version);
    }
  }
  const Json& module = json.contains("graph_module") ? json["graph_module"] : json;
  Reader reader;
  Program program{reader.body(module.contains("graph") ? module["graph"] : module, 0)};
  program.unsupported = std::move(reader.unsupported);
  for (const auto& [symbol, range] : optional_member(json, "range_constraints").items()) {
    const auto bound = [](const Json& end) {
      return end.is_number_integer() ? std::optional(end.get<std::int64_t>()) : std::nullopt;
    };
    program.ranges[symbol] = {bound(range.at("min_val")), bound(range.at("max_val"))};
  }
  return program;
}

std::optional<TensorMeta> tensor_meta_from(const Json& json) { return Reader().meta(json); }

Program parse_program(std::string_view text, const std::string& origin) {
  Program program;
  with_json(text, origin, [&](const Json& json) { program = program_from(json); });
  return program;
}

}  // namespace warploom::torch
