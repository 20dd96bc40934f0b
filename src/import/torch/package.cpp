#include "import/torch/package.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "formats/lfs_pointer.h"
#include "formats/torch/reader.h"
#include "import/torch/schema.h"

namespace warploom::torch {
namespace {

using Json = nlohmann::json;
using Records = std::map<std::string, formats::Record, std::less<>>;

constexpr int max_tree_depth = 32;

[[noreturn]] void refuse_old_file(const std::string& origin) {
  fail(ErrorKind::unsupported,
       "{} keeps its weights in a pickle; load it and save it again with PyTorch 2.9 or later",
       origin);
}

// ---- The signature ----

struct Leaf {
  std::string name, path;
};

/// What the children of a node in a pytree are called: its keys if it has them, or else numbers.
std::vector<Json> keys_of(const Json& node, const Json& tuple_fields) {
  const std::size_t count = node.at("children_spec").size();
  const Json& context = node.at("context");
  Json keys =
      context.is_string() ? Json::parse(context.get<std::string>(), nullptr, false) : Json();
  if (context.is_string() && tuple_fields.contains(context))
    keys = tuple_fields[context.get<std::string>()].at("field_names");
  // A dataclass lists its fields, and then those that are None.
  if (keys.is_array() && !keys.empty() && keys[0].is_array()) keys = Json(std::move(keys[0]));
  std::vector<Json> list;
  for (std::size_t i = 0; i < count; ++i) {
    const bool is_named = keys.is_array() && keys.size() == count && keys[i].is_primitive();
    list.push_back(is_named ? keys[i] : Json(i));
  }
  return list;
}

void add_leaves(const Json& node, const Leaf& place, const Json& tuple_fields,
                std::vector<Leaf>& leaves, int depth = 0) {
  if (depth > max_tree_depth)
    reject("its inputs or outputs nest more than {} deep", max_tree_depth);
  if (node.at("type").is_null()) {
    leaves.push_back(place);
    return;
  }
  const std::vector<Json> keys = keys_of(node, tuple_fields);
  const bool is_indexed = node["type"].get<std::string>().starts_with("builtins.") ||
                          node["type"] == "collections.OrderedDict";
  for (std::size_t i = 0; i < keys.size(); ++i) {
    const bool is_text = keys[i].is_string();
    const std::string key = is_text ? keys[i].get<std::string>() : keys[i].dump();
    const std::string step = !is_text     ? "[" + key + "]"
                             : is_indexed ? "['" + key + "']"
                                          : "." + key;
    const std::string name = !place.name.empty() ? place.name + "_" + key
                             : is_text           ? key
                                                 : "output_" + key;
    add_leaves(node["children_spec"].at(i), {name, place.path + step}, tuple_fields, leaves,
               depth + 1);
  }
}

/// The arguments of forward and its results, flattened as the graph has them.
std::pair<std::vector<Leaf>, std::vector<Leaf>> leaves_of(const Json& module) {
  const Json& signature = module.at("module_call_graph").at(0).at("signature");
  static const Json no_fields = Json::object();
  const Json& fields = module.contains("treespec_namedtuple_fields")
                           ? module["treespec_namedtuple_fields"]
                           : no_fields;
  const Json in = Json::parse(signature.at("in_spec").get<std::string>());
  const Json out = Json::parse(signature.at("out_spec").get<std::string>());
  const Json &positional = in.at(1).at("children_spec").at(0).at("children_spec"),
             &names = signature.at("forward_arg_names");
  std::vector<Leaf> arguments, results;
  for (std::size_t i = 0; i < positional.size(); ++i) {
    const std::string name =
        i < names.size() ? names.at(i).get<std::string>() : fmt::format("args_{}", i);
    add_leaves(positional.at(i), {name, "L['" + name + "']"}, fields, arguments);
  }
  add_leaves(in.at(1).at("children_spec").at(1), {"", "L"}, fields, arguments);
  add_leaves(out.at(1), {}, fields, results);
  for (Leaf& result : results) result.name = result.name.empty() ? "output" : result.name;
  return {arguments, results};
}

void read_sources(const Json& specs, const std::vector<Leaf>& arguments, Package& package) {
  std::size_t next = 0;
  for (const Json& spec : specs) {
    const std::string kind = spec.begin() == spec.end() ? "" : spec.begin().key();
    Source& source = package.sources.emplace_back();
    if (kind == "user_input" || kind == "constant_input") {
      if (next == arguments.size()) reject("its signature has too few arguments");
      source = {kind == "user_input" ? Source::Kind::argument : Source::Kind::constant,
                arguments[next].name, arguments[next].path};
      ++next;
    } else if (kind == "parameter" || kind == "buffer" || kind == "tensor_constant") {
      source = {Source::Kind::weight, spec[kind].at(kind + "_name")};
    } else {
      package.program.unsupported.insert(fmt::format("inputs of the kind '{}'", kind));
    }
  }
}

void read_destinations(const Json& specs, const std::vector<Leaf>& results, Package& package) {
  std::size_t next = 0;
  for (const Json& spec : specs) {
    const std::string kind = spec.begin() == spec.end() ? "" : spec.begin().key();
    Destination& destination = package.destinations.emplace_back();
    if (kind == "user_output") {
      if (next == results.size()) reject("its signature has too few results");
      destination = {Destination::Kind::result, results[next++].name};
    } else if (kind.ends_with("_mutation")) {
      const std::string name = spec[kind].at(kind.substr(0, kind.rfind('_')) + "_name");
      const auto is_it = [&](std::size_t i) {
        const Source& source = package.sources[i];
        return kind == "user_input_mutation"
                   ? package.program.body.inputs[i].text == name
                   : source.kind == Source::Kind::weight && source.name == name;
      };
      destination.kind = Destination::Kind::update;
      while (destination.input < package.sources.size() && !is_it(destination.input))
        ++destination.input;
      if (destination.input == package.sources.size())
        reject("it updates '{}', which it lacks", name);
    } else {
      package.program.unsupported.insert(fmt::format("outputs of the kind '{}'", kind));
    }
  }
}

void read_model(const Json& json, Package& package) {
  package.program = program_from(json);
  const Body& body = package.program.body;
  const Json &module = json.at("graph_module"), &signature = module.at("signature");
  if (signature.at("input_specs").size() != body.inputs.size() ||
      signature.at("output_specs").size() != body.outputs.size()) {
    reject("its signature does not fit its graph");
  }
  const auto [arguments, results] = leaves_of(module);
  read_sources(signature["input_specs"], arguments, package);
  read_destinations(signature["output_specs"], results, package);
  if (json.contains("guards_code")) json["guards_code"].get_to(package.guards);
  package.torch_version = json.value("torch_version", "");
}

// ---- Weights ----

formats::TensorView view_of(const TensorMeta& meta) {
  const std::int64_t parts = meta.is_complex ? 2 : 1;
  const auto number = [&](const Size& size) {
    if (size.formula || size.traced < 0 || size.traced > std::int64_t{1} << 56)
      reject("a size or a stride is out of range");
    return size.traced;
  };
  formats::TensorView view{meta.dtype, {}, {}, number(meta.offset) * parts};
  for (const Size& size : meta.sizes) view.shape.push_back(number(size));
  for (const Size& stride : meta.strides) view.strides.push_back(number(stride) * parts);
  if (meta.is_complex) {
    view.shape.push_back(2);
    view.strides.push_back(1);
  }
  return view;
}

void read_weights(const Json& config, const std::string& folder, const Records& records,
                  Package& package) {
  std::map<std::string, std::shared_ptr<const formats::StoredWeight>> views;
  for (const auto& [name, entry] : config.at("config").items()) {
    const std::optional<TensorMeta> meta = entry.at("use_pickle").get<bool>()
                                               ? std::nullopt
                                               : tensor_meta_from(entry.at("tensor_meta"));
    if (!meta) {
      package.program.unsupported.insert(entry["use_pickle"].get<bool>()
                                             ? "weights that are pickled objects"
                                             : "weights of other types");
      continue;
    }
    const std::string path = folder + entry.at("path_name").get<std::string>();
    const auto record = records.find(path);
    if (record == records.end()) reject("the weight '{}' is missing", name);
    const formats::TensorView view = view_of(*meta);
    auto& weight = views[fmt::format("{} {} {} {} {}", path, to_string(view.dtype),
                                     to_string(view.shape), to_string(view.strides), view.offset)];
    try {
      if (!weight)
        weight = std::make_shared<const formats::StoredWeight>(
            formats::weight_in(record->second, name, view));
    } catch (const Error& error) {
      reject("the weight '{}': {}", name, error.what());
    }
    package.weights[name] = weight;
    package.records[name] = path;
  }
}

/// The NAME of models/NAME.json: "model", or the only one.
std::string model_name(const Records& records, const std::string& origin) {
  std::vector<std::string> names;
  bool is_compiled = false;
  for (const auto& [path, record] : records) {
    if (path.starts_with("models/") && path.ends_with(".json"))
      names.push_back(path.substr(7, path.size() - 12));
    is_compiled = is_compiled || path.starts_with("data/aotinductor/");
  }
  if (names.size() == 1) return names[0];
  if (std::ranges::count(names, "model") > 0) return "model";
  if (records.contains("serialized_exported_program.json")) refuse_old_file(origin);
  if (!names.empty())
    fail(ErrorKind::unsupported, "{} holds several models, and none is called 'model'", origin);
  if (is_compiled)
    fail(ErrorKind::unsupported,
         "{} holds AOTInductor's machine code and no graph; write the model with torch.export.save",
         origin);
  fail(ErrorKind::bad_data, "{} is a zip, but not one that torch.export.save wrote", origin);
}

}  // namespace

Package read_package(const std::filesystem::path& path) {
  const auto file = std::make_shared<const MappedFile>(path);
  const std::string origin = path.string();
  formats::refuse_lfs_pointer(file->text(), origin);
  if (!file->text().starts_with("PK"))
    fail(ErrorKind::bad_data, "{} is not a file that torch.export.save wrote", origin);
  const Records records = formats::read_archive(path, file);
  if (records.contains("byteorder") && records.at("byteorder").text() != "little") {
    fail(ErrorKind::unsupported, "{} is big-endian; load and save it again in PyTorch", origin);
  }
  const std::string name = model_name(records, origin);
  if (records.contains("data/weights/" + name + ".pt")) refuse_old_file(origin);
  Package package;
  const auto read = [&](const std::string& record, const std::function<void(const Json&)>& use) {
    if (!records.contains(record))
      fail(ErrorKind::bad_data, "{} is damaged: it lacks {}", origin, record);
    formats::check_record(records.at(record), record, path);
    with_json(records.at(record).text(), origin, use);
  };
  read("models/" + name + ".json", [&](const Json& json) { read_model(json, package); });
  for (const std::string kind : {"weights", "constants"}) {
    const std::string folder = "data/" + kind + "/";
    read(fmt::format("{}{}_{}_config.json", folder, name, kind),
         [&](const Json& json) { read_weights(json, folder, records, package); });
  }
  return package;
}

}  // namespace warploom::torch
