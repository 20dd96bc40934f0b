#pragma once

#include "cli/commands.h"
#include "server/server.h"

namespace warploom::cli {

struct ServeArguments {
  std::vector<std::string> models;  ///< Each [NAME=]MODEL.
  server::Settings settings;
  int batch = 0;
  std::int64_t context = 0;
  bool reproducible = false;
  std::string vad = "auto";
};
int serve(const CommonArguments& common, const ServeArguments& arguments, Console& console);

}  // namespace warploom::cli
