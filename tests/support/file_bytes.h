#pragma once

// The bytes of small files, for cases that no writer of the format would produce.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "warploom/types.h"

namespace warploom::test {

inline std::string repeated(std::string_view text, std::size_t times) {
  std::string result(times > 0 ? text : "");
  while (result.size() < text.size() * times) result += result;
  result.resize(text.size() * times);
  return result;
}

/// Little-endian, end to end.
std::string bytes_of(auto... numbers) {
  std::string bytes;
  (bytes.append(reinterpret_cast<const char*>(&numbers), sizeof numbers), ...);
  return bytes;
}

inline std::string safetensors(std::string header, const std::string& data) {
  header.resize((header.size() + 7) / 8 * 8, ' ');
  return bytes_of(std::uint64_t{header.size()}) + header + data;
}

/// Messages of onnx.proto, by the numbers of their fields.
namespace proto {

inline std::string varint(std::uint64_t value) {
  std::string bytes;
  for (; value >= 128; value >>= 7) bytes += static_cast<char>(value | 128);
  return bytes + static_cast<char>(value);
}

inline std::string number(int field, std::int64_t value) {
  return varint(field << 3) + varint(value);
}

inline std::string part(int field, const std::string& bytes) {
  return varint(field << 3 | 2) + varint(bytes.size()) + bytes;
}

/// A graph's initialiser. `type` is ONNX's number, and `data` the field that holds the elements.
inline std::string tensor(const std::string& name, int type, const Shape& shape,
                          const std::string& data) {
  std::string bytes = part(8, name) + number(2, type) + data;
  for (const std::int64_t size : shape) bytes += number(1, size);
  return part(5, bytes);
}

inline std::string integers(const std::string& name, const std::vector<std::int64_t>& values) {
  std::string raw;
  for (const std::int64_t value : values) raw += bytes_of(value);
  return tensor(name, 7, {std::ssize(values)}, part(9, raw));
}

inline std::string floats(const std::string& name, const Shape& shape,
                          const std::vector<float>& values) {
  std::string raw;
  for (const float value : values) raw += bytes_of(value);
  return tensor(name, 1, shape, part(9, raw));
}

inline std::string attribute(const std::string& name, const std::vector<std::int64_t>& values) {
  std::string bytes = part(1, name);
  for (const std::int64_t value : values) bytes += number(8, value);
  return part(5, bytes);
}

inline std::string word(const std::string& name, const std::string& value) {
  return part(5, part(1, name) + part(4, value));
}

inline std::string node(const std::string& op, const std::vector<std::string>& inputs,
                        const std::string& output, const std::string& attributes = {}) {
  std::string bytes = part(4, op) + part(2, output) + attributes;
  for (const std::string& input : inputs) bytes += part(1, input);
  return part(1, bytes);
}

/// With no inputs, and the one output "y".
inline std::string model(const std::string& graph, int opset = 18) {
  return number(1, 8) + part(7, graph + part(12, part(1, "y"))) + part(8, number(2, opset));
}

}  // namespace proto
}  // namespace warploom::test
