#include "warploom/cache.h"

#include <fmt/core.h>

#include "cli/commands.h"
#include "cli/json_text.h"

namespace warploom::cli {
namespace {

struct CacheArguments {
  std::string action = "show";
  std::string format = "text";
};

int cache(const CommonArguments& common, const CacheArguments& arguments, Console& console) {
  if (arguments.action == "clear") clear_cache(common.cache);
  const auto mebibytes = [](std::uint64_t bytes) { return static_cast<double>(bytes) / (1 << 20); };
  const std::string folder = cache_folder(common.cache);
  Json json{{"folder", folder}, {"limit_bytes", common.cache.limit_bytes}};
  std::string text =
      fmt::format("{}, at most {:.0f} MiB\n", folder, mebibytes(common.cache.limit_bytes));
  for (const CacheUsage& usage : cache_usage(common.cache)) {
    json[usage.kind] = {{"entries", usage.entries}, {"bytes", usage.bytes}};
    text += fmt::format("{:<8} {:>6} entries {:>10.1f} MiB\n", usage.kind, usage.entries,
                        mebibytes(usage.bytes));
  }
  console.result(arguments.format == "json" ? json_text(json, 2) : text);
  return exit_done;
}

void declare(Flags& flags, CommonArguments& /*common*/, CacheArguments& arguments) {
  keep_common_flags(flags, {"--cache-dir", "--cache-limit"});
  flags.add("ACTION", arguments.action, "Downloaded models are not part of it")
      .one_of({"show", "clear"});
  flags.add("--format", arguments.format, "The form of the report").one_of({"text", "json"});
}

}  // namespace

Action cache_command(Flags& flags) { return make_action(flags, declare, cache); }

}  // namespace warploom::cli
