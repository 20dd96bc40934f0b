#include "cli/commands.h"

#include <fmt/core.h>

#include <algorithm>

namespace warploom::cli {

void add_common_flags(Flags& flags, CommonArguments& common) {
  flags.group("Common options");
  flags.add("--device", common.device, "auto, cpu, cuda[:N] or vulkan[:N]").shows_default();
  flags.add("--precision", common.precision, "The type of matmul and attention operands")
      .one_of({"auto", "f32", "f16", "bf16"});
  flags.add("--quantize", common.quantize, "Quantises the matrices as they are loaded")
      .one_of_any_case(quantised_types(DType::fp8));
  flags.add("--threads", common.threads, "CPU threads; by default, all that may be used")
      .range(0, 1024);
  flags.add("--seed", common.seed, "For sampling and for random weights");
  flags.add("--cache-dir", common.cache.folder, "For GPU binaries and quantised weights")
      .takes("DIR");
  flags.add("--cache-limit", common.cache.limit_bytes, "Such as 5GiB; 0 turns the cache off")
      .in_bytes();
  flags.add("--gpu-memory", common.gpu_memory, "The most of it to use, such as 6GiB").in_bytes();
  flags.add_switch("--strict", common.strict, true,
                   "Fail rather than run any step on the CPU instead");
  flags.add_switch("-q,--quiet", common.quiet, true, "Show only results and errors");
  flags.group("Options");
}

void keep_common_flags(Flags& flags, const std::vector<std::string>& kept) {
  for (const char* name : {"--device", "--precision", "--quantize", "--threads", "--seed",
                           "--cache-dir", "--cache-limit", "--gpu-memory", "--strict"}) {
    if (std::ranges::count(kept, name) == 0) flags.remove(name);
  }
}

void add_model_flag(Flags& flags, CommonArguments& common, std::string_view usual) {
  common.model = usual;
  flags.add("--model", common.model, "A hub id, a folder, or a .safetensors or .gguf file")
      .shows_default();
}

Flag add_model_argument(Flags& flags, CommonArguments& common, std::string_view files) {
  return flags
      .add("MODEL,--model", common.model, fmt::format("A hub id, a folder, or a {} file", files))
      .required();
}

std::vector<std::string> quantised_types(DType last) {
  std::vector<std::string> names;
  for (int i = static_cast<int>(DType::q4_0); i <= static_cast<int>(last); ++i) {
    names.emplace_back(to_string(static_cast<DType>(i)));
  }
  return names;
}

Device open_device(const CommonArguments& common, Console& console) {
  Device device(common.device, {.threads = common.threads,
                                .cache = common.cache,
                                .reporter = console.reporter(),
                                .strict = common.strict,
                                .gpu_memory = common.gpu_memory});
  if (common.device == "auto") {
    console.note(fmt::format("using {} ({})", device.info().name, device.info().description));
  }
  return device;
}

Checkpoint open_checkpoint(const std::string& model, const CommonArguments& common,
                           Console& console) {
  const Checkpoint checkpoint(model, console.reporter());
  return common.quantize.empty() ? checkpoint : checkpoint.quantised(parse_dtype(common.quantize));
}

}  // namespace warploom::cli
