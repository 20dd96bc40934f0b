#include "text/json_schema.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/fail.h"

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

bool has_type(const Json& schema, const char* type) {
  const Json& given = schema.value("type", Json());
  return given == type ||
         (given.is_array() && std::find(given.begin(), given.end(), type) != given.end());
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

/// A grammar has only the properties and items that are named, unless more are asked for.
void open_up(Json& schema) {
  if (schema.contains("required") && schema["required"].is_array()) {
    for (const Json& name : Json(schema["required"])) {
      if (!name.is_string() ||
          (schema.contains("properties") && schema["properties"].contains(name)))
        continue;
      schema["properties"][name.get<std::string>()] =
          schema.value("additionalProperties", Json::object());
    }
  }
  const auto lacks = [&](auto... keys) { return (!schema.contains(keys) && ...); };
  if (has_type(schema, "object") &&
      lacks("properties", "patternProperties", "additionalProperties")) {
    schema["additionalProperties"] = true;
  }
  if (has_type(schema, "array") && lacks("items", "prefixItems")) schema["items"] = Json::object();
}

void rewrite(Json& schema, const std::string& place) {
  if (!schema.is_object()) return;
  for (const char* key : unenforced) {
    if (schema.contains(key)) reject("'{}' at {} is not supported", key, place);
  }
  if (schema.value("uniqueItems", Json()) == true)
    reject("'uniqueItems' at {} is not supported", place);
  for (const char* combinator : combinators) {
    if (schema.contains(combinator) && schema[combinator].is_array())
      distribute(schema, combinator, place);
  }
  for (const std::string key : assertions) {
    if (schema.contains("$ref") && schema.contains(key) && key != "$ref" && key != "type") {
      reject("'{}' at {} is not supported beside '$ref'", key, place);
    }
  }
  open_up(schema);
  for (const char* key : {"properties", "patternProperties", "$defs", "definitions", "prefixItems",
                          "anyOf", "oneOf", "allOf"}) {
    if (!schema.contains(key) || !schema[key].is_structured()) continue;
    for (const auto& member : schema[key].items())
      rewrite(member.value(), fmt::format("{}/{}/{}", place, key, member.key()));
  }
  for (const char* key : {"items", "additionalProperties", "propertyNames", "unevaluatedItems",
                          "unevaluatedProperties"}) {
    if (schema.contains(key)) rewrite(schema[key], fmt::format("{}/{}", place, key));
  }
}

}  // namespace

std::string enforceable_schema(std::string_view source) {
  try {
    Json schema =
        Json::parse(source, [](int depth, Json::parse_event_t /*event*/, const Json& /*value*/) {
          if (depth > deepest) reject("it is nested more than {} deep", deepest);
          return true;
        });
    if (!schema.is_object() && schema != true) reject("it must be a JSON object");
    rewrite(schema, "#");
    return schema.dump();
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    reject("{}", message.substr(message.find("] ") + 2));
  }
}

}  // namespace warploom::text
