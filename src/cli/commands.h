#pragma once

// Each command is its arguments and a function that returns the exit status, or throws.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cli/console.h"
#include "warploom/decoder.h"
#include "warploom/device.h"
#include "warploom/whisper.h"

namespace warploom::cli {

constexpr int exit_done = 0;
constexpr int exit_failed = 1;
constexpr int exit_usage = 2;

struct CommonArguments {
  std::string model;
  std::string device = "auto";
  std::string precision = "auto";
  std::string quantize;  ///< Empty to keep the weights as they are stored.
  int threads = 0;
  std::uint64_t seed = 0;
  bool quiet = false;
  bool strict = false;
  CacheOptions cache;
};

/// Says what "auto" chose.
Device open_device(const CommonArguments& common, Console& console);

/// Applies --quantize.
Checkpoint open_checkpoint(const std::string& model, const CommonArguments& common,
                           Console& console);

struct TranscribeArguments {
  std::vector<std::string> audio;
  std::string task = "transcribe";
  std::string format = "txt";
  std::string output_dir;
  TranscribeOptions options;
  SubtitleLayout layout;
  std::string vad = "auto";
  std::optional<double> duration;
  int batch = 0;
  std::string pcm;  ///< The encoding of raw audio; empty for files with headers.
  PcmFormat pcm_format;
  bool live = false;
  LiveOptions live_options;
};
int transcribe(const CommonArguments& common, const TranscribeArguments& arguments,
               Console& console);

struct GenerateArguments {
  std::optional<std::string> prompt;
  std::optional<std::string> system;
  bool raw = false;
  bool thinking = true;
  std::int64_t context = 0;
  std::string format = "text";
  GenerateOptions options;
};
int generate(const CommonArguments& common, const GenerateArguments& arguments, Console& console);

/// Which of a model's graphs to build, for which inputs, and how to compile it.
struct GraphArguments {
  std::string name;
  std::vector<std::string> inputs;  ///< Each NAME=FILE.
  std::vector<std::string> input_dirs;
  std::string profile;
  std::string fusion;
  std::vector<std::string> on_host;
};

struct RunArguments {
  GraphArguments graph;
  std::string output_dir = ".";
};
int run(const CommonArguments& common, const RunArguments& arguments, Console& console);

struct InspectArguments {
  GraphArguments graph;
  std::string stage;  ///< Empty means "fused".
  std::string format = "text";
  bool random_weights = false;
};
int inspect(const CommonArguments& common, const InspectArguments& arguments, Console& console);

struct BenchArguments {
  int batch = 1;
  int beam_size = 1;
  std::int64_t prompt_tokens = 128;
  std::int64_t new_tokens = 32;
  std::int64_t cached_tokens = 0;
  std::string size = "1024x1024";
  int runs = 5;
  bool kernels = true;
  bool random_weights = false;
  std::string format = "text";
  std::string trace;
  std::string until;
  GraphArguments graph;  ///< Only for an ONNX file.
};
int bench(const CommonArguments& common, const BenchArguments& arguments, Console& console);

struct CacheArguments {
  std::string action = "show";
  std::string format = "text";
};
int cache(const CommonArguments& common, const CacheArguments& arguments, Console& console);

struct QuantizeArguments {
  std::string type = "q8_0";
  std::string output;
};
int quantize(const CommonArguments& common, const QuantizeArguments& arguments, Console& console);

struct DevicesArguments {
  std::string format = "text";
};
int devices(const DevicesArguments& arguments, Console& console);

}  // namespace warploom::cli
