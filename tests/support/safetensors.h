#pragma once

#include <map>
#include <nlohmann/json.hpp>

#include "base/files.h"
#include "warploom/array.h"

namespace warploom::test {

inline void write_safetensors(const std::filesystem::path& path,
                              const std::map<std::string, Array>& arrays) {
  const std::map<DType, std::string> names = {
      {DType::f32, "F32"}, {DType::f16, "F16"}, {DType::bf16, "BF16"}};
  nlohmann::json header;
  std::string data;
  for (const auto& [name, array] : arrays) {
    header[name] = {{"dtype", names.at(array.dtype())},
                    {"shape", array.shape()},
                    {"data_offsets", {data.size(), data.size() + array.bytes().size()}}};
    data.append(reinterpret_cast<const char*>(array.bytes().data()), array.bytes().size());
  }
  std::string text = header.dump();
  text.append(8 - text.size() % 8, ' ');
  const std::uint64_t size = text.size();
  write_file(path, {{reinterpret_cast<const char*>(&size), sizeof size}, text, data});
}

}  // namespace warploom::test
