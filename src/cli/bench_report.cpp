#include "cli/bench_report.h"

#include <fmt/core.h>

#include <algorithm>

#include "cli/json_text.h"

namespace warploom::cli {
namespace {

/// The sums over a stage's kernels that do the same work in the same way.
struct KernelGroup {
  KernelProfile total;
  int count = 0;
  double share = 0;

  double per_nanosecond(double amount) const {
    return total.milliseconds > 0 ? amount / total.milliseconds / 1e6 : 0;
  }
  double gflops() const { return per_nanosecond(total.flops); }
  double gbps() const { return per_nanosecond(total.bytes); }
};

double kernel_time(const StageTimes& stage) {
  double sum = 0;
  for (const KernelProfile& kernel : stage.kernels) sum += kernel.milliseconds;
  return sum;
}

/// The slowest first.
std::vector<KernelGroup> group_kernels(const StageTimes& stage) {
  const double all = kernel_time(stage);
  std::vector<KernelGroup> groups;
  for (const KernelProfile& kernel : stage.kernels) {
    auto group = std::ranges::find_if(groups, [&](const KernelGroup& other) {
      return other.total.description == kernel.description &&
             other.total.implementation == kernel.implementation;
    });
    if (group == groups.end()) {
      group = groups.insert(group, {{.description = kernel.description,
                                     .implementation = kernel.implementation,
                                     .name = kernel.name}});
    }
    ++group->count;
    group->total.milliseconds += kernel.milliseconds;
    group->total.flops += kernel.flops;
    group->total.bytes += kernel.bytes;
    group->share = all > 0 ? group->total.milliseconds / all : 0;
  }
  std::ranges::sort(groups, std::ranges::greater(), &KernelGroup::share);
  return groups;
}

/// What a stage's first call takes beyond the work itself.
double compile_time(const StageTimes& stage) { return std::max(0.0, stage.first - stage.median); }

double compile_time(const BenchReport& report) {
  double sum = 0;
  for (const StageTimes& stage : report.stages) sum += compile_time(stage);
  return sum;
}

double tokens_per_second(const StageTimes& stage) {
  return static_cast<double>(stage.tokens) / stage.median * 1e3;
}

double weight_gbps(const StageTimes& stage) { return stage.weight_bytes / stage.median / 1e6; }

double times_real_time(const StageTimes& stage) { return stage.audio_seconds / stage.median * 1e3; }

std::string format_rates(const StageTimes& stage) {
  if (stage.audio_seconds > 0) {
    return fmt::format("{}: {:.0f} s of audio at {:.0f}x real time\n", stage.name,
                       stage.audio_seconds, times_real_time(stage));
  }
  if (stage.tokens == 0) return "";
  std::string text = fmt::format("{}: {} at a time, {:.1f} tokens/s", stage.name, stage.tokens,
                                 tokens_per_second(stage));
  if (stage.weight_bytes > 0) {
    text += fmt::format(", {:.1f} MB of weights at {:.1f} GB/s", stage.weight_bytes / 1e6,
                        weight_gbps(stage));
  }
  if (stage.to_first_token && stage.between_tokens) {
    text += fmt::format("; ms to the first {:.1f} (p99 {:.1f}), between {:.2f} (p99 {:.2f})",
                        stage.to_first_token->median, stage.to_first_token->p99,
                        stage.between_tokens->median, stage.between_tokens->p99);
  }
  return text + "\n";
}

std::string format_kernels(const StageTimes& stage) {
  std::string text = fmt::format("\n{}: {} kernels, {:.3f} ms when each is timed alone\n",
                                 stage.name, stage.kernels.size(), kernel_time(stage));
  text += "  count         ms  share   GFLOP/s     GB/s  kernel\n";
  for (const KernelGroup& group : group_kernels(stage)) {
    text += fmt::format(
        "{:>7} {:>10.3f} {:>5.1f}% {:>9.1f} {:>8.1f}  {} [{}]{}\n", group.count,
        group.total.milliseconds, 100 * group.share, group.gflops(), group.gbps(),
        group.total.description, group.total.implementation,
        group.total.name.empty()
            ? ""
            : fmt::format(" {} {}", group.count > 1 ? "first for" : "for", group.total.name));
  }
  return text;
}

}  // namespace

std::string format_text(const BenchReport& report) {
  std::string text =
      fmt::format("{} on {} ({}), {}, batch {}, beam size {}\n", report.model, report.device.name,
                  report.device.description, report.precision, report.batch, report.beam_size);
  text += fmt::format("load {:.1f} ms, compile {:.1f} ms\n\n", report.load, compile_time(report));
  text += "stage       median ms     min ms  compile ms   calls\n";
  for (const StageTimes& stage : report.stages) {
    text += fmt::format("{:<10} {:>10.3f} {:>10.3f} {:>11.1f} {:>7}\n", stage.name, stage.median,
                        stage.fastest, compile_time(stage), stage.calls);
  }
  std::string rates;
  for (const StageTimes& stage : report.stages) rates += format_rates(stage);
  if (!rates.empty()) text += "\n" + rates;
  for (const StageTimes& stage : report.stages) {
    if (!stage.kernels.empty()) text += format_kernels(stage);
  }
  return text;
}

std::string format_json(const BenchReport& report) {
  Json stages = Json::object();
  for (const StageTimes& stage : report.stages) {
    Json kernels = Json::array();
    for (const KernelGroup& group : group_kernels(stage)) {
      kernels.push_back({{"description", group.total.description},
                         {"implementation", group.total.implementation},
                         {"name", group.total.name},
                         {"count", group.count},
                         {"ms", group.total.milliseconds},
                         {"share", group.share},
                         {"gflops", group.gflops()},
                         {"gbps", group.gbps()}});
    }
    stages[stage.name] = {{"median_ms", stage.median},
                          {"min_ms", stage.fastest},
                          {"compile_ms", compile_time(stage)},
                          {"calls", stage.calls},
                          {"kernels", kernels}};
    if (stage.tokens > 0) {
      stages[stage.name].update(
          Json{{"tokens", stage.tokens}, {"tokens_per_second", tokens_per_second(stage)}});
    }
    if (stage.audio_seconds > 0) {
      stages[stage.name].update(Json{{"audio_seconds", stage.audio_seconds},
                                     {"times_real_time", times_real_time(stage)}});
    }
    for (const auto& [name, waits] : {std::pair("first_token_ms", stage.to_first_token),
                                      {"between_tokens_ms", stage.between_tokens}}) {
      if (waits) stages[stage.name][name] = {{"median", waits->median}, {"p99", waits->p99}};
    }
    if (stage.weight_bytes > 0) {
      stages[stage.name].update(
          Json{{"weight_bytes", stage.weight_bytes}, {"weight_gbps", weight_gbps(stage)}});
    }
  }
  return json_text({{"model", report.model},
                    {"device", report.device.name},
                    {"device_description", report.device.description},
                    {"precision", report.precision},
                    {"batch", report.batch},
                    {"beam_size", report.beam_size},
                    {"load_ms", report.load},
                    {"compile_ms", compile_time(report)},
                    {"stages", stages}},
                   2);
}

std::string format_trace(const BenchReport& report) {
  Json events = Json::array();
  for (const auto& [track, name] : {std::pair(1, "stages"), std::pair(2, "kernels")}) {
    events.push_back({{"name", "thread_name"},
                      {"ph", "M"},
                      {"pid", 1},
                      {"tid", track},
                      {"args", {{"name", name}}}});
  }
  const auto add = [&](int track, const std::string& name, double start, double duration) -> Json& {
    return events.emplace_back(Json{{"name", name},
                                    {"ph", "X"},
                                    {"pid", 1},
                                    {"tid", track},
                                    {"ts", start * 1e3},
                                    {"dur", duration * 1e3}});
  };
  double clock = 0;
  for (const StageTimes& stage : report.stages) {
    add(1, stage.name, clock, stage.median);
    const double stage_end = clock + stage.median;
    for (const KernelProfile& kernel : stage.kernels) {
      add(2, kernel.description, clock, kernel.milliseconds)["args"] = {
          {"implementation", kernel.implementation},
          {"flops", kernel.flops},
          {"bytes", kernel.bytes}};
      clock += kernel.milliseconds;
    }
    clock = std::max(clock, stage_end);
  }
  return json_text({{"displayTimeUnit", "ms"}, {"traceEvents", events}});
}

}  // namespace warploom::cli
