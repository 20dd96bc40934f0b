#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace warploom::cli {

struct BenchArguments {
  int batch = 1;
  int beam_size = 1;
  std::int64_t prompt_tokens = 128;
  std::int64_t new_tokens = 32;
  std::int64_t cached_tokens = 0;
  bool reuse = false, quantize_cache = false;
  std::string size = "1024x1024";
  int runs = 5;
  bool kernels = true;
  bool random_weights = false;
  std::string format = "text";
  std::string trace;
  std::string until;
  std::vector<std::string> inputs, input_dirs, shapes;  ///< Only for an ONNX or .pt2 file.
};

}  // namespace warploom::cli
