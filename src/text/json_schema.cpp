#include "text/json_schema.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "text/string_formats.h"

namespace warploom::text {
namespace {

// Properties are written in the schema's order.
using Json = nlohmann::ordered_json;

constexpr int deepest = 64;

constexpr std::array unenforced{
    "not",      "if",          "dependentRequired", "dependentSchemas", "dependencies",
    "contains", "$dynamicRef", "$recursiveRef",     "additionalItems"};

constexpr std::array assertions{"type",
                                "enum",
                                "const",
                                "properties",
                                "required",
                                "additionalProperties",
                                "patternProperties",
                                "propertyNames",
                                "minProperties",
                                "maxProperties",
                                "items",
                                "prefixItems",
                                "minItems",
                                "maxItems",
                                "minLength",
                                "maxLength",
                                "pattern",
                                "format",
                                "minimum",
                                "maximum",
                                "exclusiveMinimum",
                                "exclusiveMaximum",
                                "multipleOf",
                                "$ref",
                                "anyOf",
                                "oneOf",
                                "allOf"};

constexpr std::array combinators{"anyOf", "oneOf", "allOf"};

// The grammar writes no more decimals than this, in a number that has bounds.
constexpr double decimal_steps = 1e6;

// Beyond this, JSON readers lose digits. Without a bound, a small model may write them for ever.
constexpr std::int64_t largest_integer = (std::int64_t{1} << 53) - 1;

using Keys = std::initializer_list<const char*>;

bool has_any(const Json& schema, Keys keys) {
  return std::ranges::any_of(keys, [&](const char* key) { return schema.contains(key); });
}

void refuse_beside(const Json& schema, const char* key, Keys others, const std::string& place) {
  for (const char* other : others) {
    if (schema.contains(key) && schema.contains(other))
      reject("'{}' at {} is not supported beside '{}'", other, place, key);
  }
}

bool has_type(const Json& schema, const char* type) {
  const Json& given = schema.value("type", Json());
  return given == type ||
         (given.is_array() && std::find(given.begin(), given.end(), type) != given.end());
}

bool fits_type(const Json& value, const Json& schema) {
  const bool is_whole = value.is_number() && value == std::floor(value.get<double>());
  return !schema.contains("type") || has_type(schema, value.type_name()) ||
         (is_whole && has_type(schema, "integer"));
}

/// The grammar passes over the keywords of a type that is not named.
void infer_type(Json& schema) {
  if (has_any(schema, {"type", "enum", "const", "$ref"})) return;
  const auto infer = [&](const char* type, Keys keys) {
    if (has_any(schema, keys)) schema["type"] = type;
  };
  infer("number", {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"});
  infer("string", {"minLength", "maxLength", "pattern", "format"});
  infer("array", {"items", "prefixItems", "minItems", "maxItems"});
  infer("object", {"properties", "required", "additionalProperties", "patternProperties",
                   "propertyNames", "minProperties", "maxProperties"});
}

/// What its 'const' or 'enum' allows; null if it has neither.
Json listed_values(const Json& schema) {
  return schema.contains("const") ? Json::array({schema["const"]}) : schema.value("enum", Json());
}

/// The grammar reads only the list.
void narrow_list(Json& schema, const std::string& place) {
  // Some generators write a constant both ways.
  if (schema.contains("const") && schema.value("enum", Json()) == listed_values(schema))
    schema.erase("enum");
  const char* list = schema.contains("const") ? "const" : "enum";
  for (const std::string key : assertions) {
    if (key != list && key != "type" && key != "format")
      refuse_beside(schema, list, {key.c_str()}, place);
  }
  Json kept = Json::array();
  for (const Json& value : listed_values(schema)) {
    if (value.is_number_unsigned() && value.get<std::uint64_t>() > INT64_MAX)
      reject("the number {} at {} is too large", value.dump(), place);
    if (fits_type(value, schema)) kept.push_back(value);
  }
  if (kept.empty()) reject("no value of '{}' at {} has its type", list, place);
  schema.erase("const");
  schema["enum"] = std::move(kept);
}

void narrow_string(Json& schema, const std::string& place) {
  if (schema.contains("format")) spell_out_format(schema);
  refuse_beside(schema, "pattern", {"minLength", "maxLength"}, place);
  // A pattern is matched against the JSON text, without its escapes being read. One that is not
  // ASCII also has its wildcards taken as they are.
  const std::string pattern = schema.value("pattern", "");
  const auto has = [&](Keys parts) {
    return std::ranges::any_of(parts,
                               [&](auto part) { return pattern.find(part) != std::string::npos; });
  };
  const bool is_ascii = std::ranges::all_of(pattern, [](char c) { return c >= ' ' && c <= '~'; });
  const bool excludes_quotes = has({"[^\""}) && std::ranges::count(pattern, '"') == 1;
  if ((has({"\""}) && !excludes_quotes) || has({"\\\\", "\\x22", "\\x5c", "\\x5C"}) ||
      (!is_ascii && has({".", "[^", "\\D", "\\S", "\\W"}))) {
    reject("'pattern' at {} may match a quote or a backslash, which is not supported", place);
  }
}

void narrow_number(Json& schema, const std::string& place) {
  if (!has_type(schema, "number")) {
    if (schema.contains("multipleOf")) return;
    if (!has_any(schema, {"minimum", "exclusiveMinimum"})) schema["minimum"] = -largest_integer;
    if (!has_any(schema, {"maximum", "exclusiveMaximum"})) schema["maximum"] = largest_integer;
    return;
  }
  if (schema.contains("multipleOf")) reject("'multipleOf' at {} is only for integers", place);
  // In steps, and for the upper bound negated.
  const auto bound = [&](const char* inclusive, const char* exclusive, double sign) {
    constexpr double slack = 1e-4;
    double steps = -std::numeric_limits<double>::infinity();
    if (schema.contains(inclusive))
      steps = std::ceil(sign * schema[inclusive].get<double>() * decimal_steps - slack);
    if (schema.contains(exclusive)) {
      steps = std::max(
          steps, std::floor(sign * schema[exclusive].get<double>() * decimal_steps + slack) + 1);
    }
    return steps;
  };
  if (bound("minimum", "exclusiveMinimum", 1) > -bound("maximum", "exclusiveMaximum", -1))
    reject("no number with up to six decimals lies within the bounds at {}", place);
}

/// Only the branches of a combinator are read, so what stands beside it is moved into each.
void distribute(Json& schema, const char* combinator, const std::string& place) {
  for (const std::string key : assertions) {
    if (key == combinator || !schema.contains(key)) continue;
    for (Json& branch : schema[combinator]) {
      if (branch == true) branch = Json::object();
      if (!branch.is_object() || branch.value(key, schema[key]) != schema[key]) {
        reject("'{}' at {} differs from that of a branch of '{}'; give it in the branches alone",
               key, place, combinator);
      }
      branch[key] = schema[key];
    }
    schema.erase(key);
  }
}

/// A grammar has only the properties that are named, unless more are asked for. It cannot tell
/// whether a name that is not listed has come before.
void narrow_object(Json& schema, const std::string& place) {
  for (const char* key : {"patternProperties", "propertyNames"})
    refuse_beside(schema, key, {"properties", "required"}, place);
  refuse_beside(schema, "patternProperties", {"propertyNames"}, place);
  if (schema.contains("properties") && !schema["properties"].is_object())
    reject("'properties' at {} must be an object", place);
  const Json extra = schema.value("additionalProperties", Json::object());
  const Json required = schema.value("required", Json::array());
  for (const Json& name : required) {
    if (name.is_string() && !schema["properties"].contains(name))
      schema["properties"][name.get<std::string>()] = extra;
  }
  if (!has_any(schema, {"properties", "patternProperties", "additionalProperties"}))
    schema["additionalProperties"] = true;
  const bool is_open = schema.contains("patternProperties") ||
                       schema.value("additionalProperties", Json(false)) != false;
  if (is_open && schema.value("minProperties", 0.0) > static_cast<double>(required.size() + 1))
    reject("'minProperties' at {} is not supported for names that are not listed", place);
}

/// Rewrites a schema, and all that it refers to, into forms that the grammar enforces. Each allows
/// no more than it did.
class Rewriter {
 public:
  explicit Rewriter(Json& root) : root_(root) {}

  void run() {
    // One at a time, since a rewrite may move what lies inside it.
    for (std::size_t done = 0; done < references_.size();) {
      const std::string place = references_[done++];
      rewrite(target_of(place), place);
    }
  }

 private:
  Json& target_of(const std::string& reference) const {
    if (!reference.starts_with('#') || !root_.contains(Json::json_pointer(reference.substr(1))))
      reject("the reference '{}' is to no place in it", reference);
    return root_[Json::json_pointer(reference.substr(1))];
  }

  Json followed(const Json& schema) const {
    const Json found = schema.contains("$ref") ? target_of(schema["$ref"]) : schema;
    return found.is_object() ? found : Json::object();
  }

  bool are_disjoint(const Json& first, const Json& second, bool may_descend = true) const {
    const Json a = followed(first), b = followed(second);
    const auto allows = [](const Json& schema, const Json& value) {
      const Json list = listed_values(schema);
      return fits_type(value, schema) &&
             (list.is_null() || std::find(list.begin(), list.end(), value) != list.end());
    };
    // Without lists, a value of each type stands for the rest.
    const Json samples = !listed_values(a).is_null() ? listed_values(a)
                         : !listed_values(b).is_null()
                             ? listed_values(b)
                             : Json::parse(R"([null, true, 0, "", [], {}])");
    if (std::none_of(samples.begin(), samples.end(),
                     [&](const Json& value) { return allows(a, value) && allows(b, value); })) {
      return true;
    }
    const Json a_members = a.value("properties", Json::object()),
               b_members = b.value("properties", Json::object());
    const auto is_tag = [&](const Json& name) {
      const auto is_required = [&](const Json& schema) {
        const Json names = schema.value("required", Json::array());
        return std::find(names.begin(), names.end(), name) != names.end();
      };
      return is_required(b) && a_members.contains(name) && b_members.contains(name) &&
             are_disjoint(a_members[name.get<std::string>()], b_members[name.get<std::string>()],
                          false);
    };
    const Json names = a.value("required", Json::array());
    return may_descend && a.value("type", Json()) == "object" &&
           b.value("type", Json()) == "object" && std::any_of(names.begin(), names.end(), is_tag);
  }

  void rewrite_branches(Json& schema, const char* combinator, const std::string& place) {
    if (!schema[combinator].is_array()) reject("'{}' at {} must be an array", combinator, place);
    // Zod writes a value that may be left out with a branch that allows nothing.
    if (schema[combinator].size() > 1 && schema.contains("anyOf"))
      std::erase(schema["anyOf"].get_ref<Json::array_t&>(), Json{{"not", Json::object()}});
    distribute(schema, combinator, place);
    Json& branches = schema[combinator];
    if (schema.contains("allOf") && branches.size() > 1)
      reject("'allOf' at {} is supported only with one branch", place);
    for (std::size_t i = 0; schema.contains("oneOf") && i < branches.size(); ++i) {
      for (std::size_t j = 0; j < i; ++j) {
        if (!are_disjoint(branches[i], branches[j]))
          reject("the branches of 'oneOf' at {} may overlap; 'anyOf' allows that", place);
      }
    }
    rewrite_members(schema, combinator, place);
    if (schema.contains("oneOf")) {
      Json all = std::move(branches);
      schema.erase("oneOf");
      schema["anyOf"] = std::move(all);
    }
  }

  void rewrite_members(Json& schema, const char* key, const std::string& place) {
    if (!schema.contains(key) || !schema[key].is_structured()) return;
    for (const auto& member : schema[key].items())
      rewrite(member.value(), fmt::format("{}/{}/{}", place, key, member.key()));
  }

  void note_reference(const Json& schema, const std::string& place) {
    for (const std::string key : assertions) {
      const bool is_implied =
          key == "type" && followed(schema).value(key, Json()) == schema.value(key, Json());
      if (key != "$ref" && !is_implied) refuse_beside(schema, "$ref", {key.c_str()}, place);
    }
    const std::string reference = schema["$ref"];
    if (std::ranges::count(references_, reference) == 0) references_.push_back(reference);
  }

  void rewrite(Json& schema, const std::string& place) {
    if (!schema.is_object()) return;
    for (const char* key : unenforced) {
      if (schema.contains(key)) reject("'{}' at {} is not supported", key, place);
    }
    if (schema.value("uniqueItems", Json()) == true)
      reject("'uniqueItems' at {} is not supported", place);
    if (schema.value("type", Json()) == Json::array()) reject("'type' at {} is empty", place);
    if (schema.contains("$ref")) return note_reference(schema, place);
    for (const char* combinator : combinators) {
      if (schema.contains(combinator)) return rewrite_branches(schema, combinator, place);
    }
    if (has_any(schema, {"enum", "const"})) return narrow_list(schema, place);

    infer_type(schema);
    if (has_type(schema, "string")) narrow_string(schema, place);
    if (has_type(schema, "number") || has_type(schema, "integer")) narrow_number(schema, place);
    if (has_type(schema, "object")) narrow_object(schema, place);
    if (has_type(schema, "array") && !has_any(schema, {"items", "prefixItems"}))
      schema["items"] = Json::object();
    for (const char* key : {"properties", "patternProperties", "prefixItems"})
      rewrite_members(schema, key, place);
    for (const char* key : {"items", "additionalProperties", "propertyNames", "unevaluatedItems",
                            "unevaluatedProperties"}) {
      if (schema.contains(key)) rewrite(schema[key], fmt::format("{}/{}", place, key));
    }
  }

  Json& root_;
  std::vector<std::string> references_{"#"};
};

}  // namespace

std::string enforceable_schema(std::string_view source) {
  try {
    Json schema =
        Json::parse(source, [](int depth, Json::parse_event_t /*event*/, const Json& /*value*/) {
          if (depth > deepest) reject("it is nested more than {} deep", deepest);
          return true;
        });
    if (!schema.is_object() && schema != true) reject("it must be a JSON object");
    Rewriter(schema).run();
    return schema.dump();
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    reject("{}", message.substr(message.find("] ") + 2));
  }
}

}  // namespace warploom::text
