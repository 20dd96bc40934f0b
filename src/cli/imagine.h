#pragma once

#include "cli/commands.h"
#include "warploom/flux2.h"

namespace warploom::cli {

struct ImagineArguments {
  std::string prompt;
  std::string output;  ///< Empty for a name made from the seed.
  std::string size;
  std::vector<std::string> images;
  std::vector<std::string> loras;  ///< Each FILE or FILE:WEIGHT.
  std::string latents;
  std::string text_encoder;
  std::string vae;
  std::string variant;
  std::size_t memory_limit = 0;
  bool has_seed = false;
  std::string format = "text";
  ImagineOptions options;
};
int imagine(const CommonArguments& common, const ImagineArguments& arguments, Console& console);

}  // namespace warploom::cli
