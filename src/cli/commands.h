#pragma once

// The commands, each of which is in the file of its name, and what they share.

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "cli/console.h"
#include "cli/flags.h"
#include "warploom/checkpoint.h"
#include "warploom/device.h"

namespace warploom::cli {

Action transcribe_command(Flags& flags);
Action generate_command(Flags& flags);
Action embed_command(Flags& flags);
Action rerank_command(Flags& flags);
Action segment_command(Flags& flags);
Action imagine_command(Flags& flags);
Action serve_command(Flags& flags);
Action run_command(Flags& flags);
Action inspect_command(Flags& flags);
Action bench_command(Flags& flags);
Action quantize_command(Flags& flags);
Action models_command(Flags& flags);
Action cache_command(Flags& flags);
Action devices_command(Flags& flags);

/// The bound of every flag that counts tokens.
constexpr int most_tokens = 1 << 24;

struct CommonArguments {
  std::string model;
  std::string device = "auto";
  std::string precision = "auto";
  std::string quantize;  ///< Empty to keep the weights as they are stored.
  int threads = 0;
  std::uint64_t seed = 0;
  bool quiet = false;
  bool strict = false;
  std::uint64_t gpu_memory = 0;
  CacheOptions cache;
};

void add_common_flags(Flags& flags, CommonArguments& common);

/// A command is its arguments, a function that declares their flags, and one that acts on them.
template <typename Arguments>
Action make_action(Flags& flags, void (*declare)(Flags&, CommonArguments&, Arguments&),
                   int (*act)(const CommonArguments&, const Arguments&, Console&)) {
  const auto common = std::make_shared<CommonArguments>();
  const auto arguments = std::make_shared<Arguments>();
  add_common_flags(flags, *common);
  declare(flags, *common, *arguments);
  return [=](Console& console) { return act(*common, *arguments, console); };
}

/// For a command that runs no model: of the common flags, only these and --quiet stay.
void keep_common_flags(Flags& flags, const std::vector<std::string>& kept);

/// --model, for a command that has a model of its own.
void add_model_flag(Flags& flags, CommonArguments& common, std::string_view usual);

/// MODEL, or --model, for a command that takes any kind.
Flag add_model_argument(Flags& flags, CommonArguments& common,
                        std::string_view files = ".safetensors, .gguf, .onnx or .pt2");

/// The names of the quantised types, up to `last`.
std::vector<std::string> quantised_types(DType last);

/// Says what "auto" chose.
Device open_device(const CommonArguments& common, Console& console);

/// Applies --quantize.
Checkpoint open_checkpoint(const std::string& model, const CommonArguments& common,
                           Console& console);

}  // namespace warploom::cli
