#include <fmt/format.h>

#include <algorithm>
#include <chrono>

#include "base/fail.h"
#include "base/files.h"
#include "cli/bench.h"
#include "cli/bench_report.h"
#include "cli/graph_file.h"
#include "cli/image_size.h"
#include "cli/models.h"
#include "cli/outputs.h"

namespace warploom::cli {
namespace {

using Clock = std::chrono::steady_clock;

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

double time_call(const Workload& workload) {
  if (workload.prepare) workload.prepare();
  const Clock::time_point start = Clock::now();
  workload.run();
  return milliseconds_since(start);
}

std::optional<Percentiles> percentiles_of(std::vector<double> times) {
  if (times.empty()) return std::nullopt;
  std::ranges::sort(times);
  return Percentiles{times[times.size() / 2], times[times.size() * 99 / 100]};
}

StageTimes time_stage(const Workload& workload, const BenchArguments& arguments) {
  StageTimes stage{.name = workload.name, .first = time_call(workload)};
  std::vector<double> times(static_cast<std::size_t>(arguments.runs) * workload.calls_per_round);
  for (double& time : times) time = time_call(workload);
  std::ranges::sort(times);
  stage.median = (times[(times.size() - 1) / 2] + times[times.size() / 2]) / 2;
  stage.fastest = times.front();
  stage.calls = times.size();
  stage.tokens = workload.tokens;
  stage.audio_seconds = workload.audio_seconds;
  if (workload.weight_bytes) stage.weight_bytes = workload.weight_bytes();
  if (workload.latencies) {
    const Latencies waits = workload.latencies();
    stage.to_first_token = percentiles_of(waits.to_first_token);
    stage.between_tokens = percentiles_of(waits.between_tokens);
  }

  if (arguments.kernels && workload.profile) {
    // The kernels are timed halfway through a round, where their cost is typical.
    for (int call = 0; call < workload.calls_per_round / 2; ++call) time_call(workload);
    stage.kernels = workload.profile(arguments.runs);
  }
  return stage;
}

void stop_after(const std::string& stage, std::vector<Workload>& workloads) {
  std::vector<std::string> names;
  for (const Workload& workload : workloads) {
    names.push_back(workload.name);
    if (workload.name == stage) return workloads.resize(names.size());
  }
  reject("there is no stage '{}'; --until takes: {}", stage, fmt::join(names, ", "));
}

/// The report would otherwise seem to measure what was asked for.
void refuse_other_flags(const BenchArguments& given, const std::vector<std::string_view>& taken,
                        std::string_view subject) {
  const auto check = [&](std::string_view flag, auto field) {
    if (given.*field == BenchArguments().*field || std::ranges::count(taken, flag) != 0) return;
    reject("{} does not apply to {}", flag, subject);
  };
  check("--batch", &BenchArguments::batch);
  check("--beam-size", &BenchArguments::beam_size);
  check("--size", &BenchArguments::size);
  check("--prompt-tokens", &BenchArguments::prompt_tokens);
  check("--new-tokens", &BenchArguments::new_tokens);
  check("--cached-tokens", &BenchArguments::cached_tokens);
  check("--reuse", &BenchArguments::reuse);
  check("--quantize-cache", &BenchArguments::quantize_cache);
}

struct Subject {
  CompileOptions options;
  std::vector<Workload> workloads;
  double load = 0;
};

Subject load_subject(const CommonArguments& common, const BenchArguments& arguments,
                     const Device& device, Console& console) {
  const Clock::time_point start = Clock::now();
  if (names_graph_file(common.model)) {
    if (arguments.random_weights) reject("--random-weights does not apply to an ONNX or .pt2 file");
    refuse_other_flags(arguments, {"--batch"}, "an ONNX or .pt2 file");
    const FileRequest request = request_file(common,
                                             {.inputs = arguments.inputs,
                                              .input_dirs = arguments.input_dirs,
                                              .shapes = arguments.shapes},
                                             arguments.batch, console);
    return {request.options, {file_workload(request, device)}, milliseconds_since(start)};
  }
  if (!arguments.inputs.empty()) reject("--input is only for an ONNX or .pt2 file");
  if (!arguments.input_dirs.empty()) reject("--input-dir is only for an ONNX or .pt2 file");
  if (!arguments.shapes.empty()) reject("--shape is only for an ONNX or .pt2 file");
  const Precision precision = parse_precision(common.precision);
  const Model model = load_model(common, {.random_weights = arguments.random_weights}, console);
  const double load = milliseconds_since(start);
  const ModelKind& kind = registry::kind_of(model.config);
  if (kind.workloads == nullptr) reject("this kind of model has no stages to time");
  refuse_other_flags(arguments, kind.bench_flags,
                     fmt::format("a {} model", model.config.string("model_type")));
  const ImageSize image = parse_image_size(arguments.size);
  const registry::WorkloadSizes sizes{
      arguments.batch,      arguments.beam_size,     arguments.prompt_tokens,
      arguments.new_tokens, arguments.cached_tokens, image.width,
      image.height,         arguments.reuse,         arguments.quantize_cache};
  return {registry::options_for(model, "decode", precision),
          kind.workloads(model, device, precision, sizes), load};
}

int bench(const CommonArguments& common, const BenchArguments& arguments, Console& console) {
  if (!arguments.trace.empty()) prepare_output(arguments.trace);
  const Device device = open_device(common, console);
  auto [options, workloads, load] = load_subject(common, arguments, device, console);
  BenchReport report{.model = common.model,
                     .device = device.info(),
                     .precision = std::string(to_string(operand_type(device, options))),
                     .batch = arguments.batch,
                     .beam_size = arguments.beam_size,
                     .load = load};
  if (!arguments.until.empty()) stop_after(arguments.until, workloads);
  for (const Workload& workload : workloads) {
    console.reporter().progress({"timing", static_cast<double>(report.stages.size()),
                                 static_cast<double>(workloads.size()), "stages"});
    report.stages.push_back(time_stage(workload, arguments));
  }
  console.result(arguments.format == "json" ? format_json(report) : format_text(report));
  if (!arguments.trace.empty()) write_file(arguments.trace, format_trace(report));
  return exit_done;
}

void declare(Flags& flags, CommonArguments& common, BenchArguments& arguments) {
  add_input_flags(flags, common, arguments.inputs, arguments.input_dirs);
  flags.add("--shape", arguments.shapes, "Of an input that is made up").takes("NAME=1x3x224x224");
  flags.add_switch("--random-weights", arguments.random_weights, true,
                   "Needs only the model's config");
  flags.add("--batch", arguments.batch, "Inputs that run side by side")
      .range(1, 4096)
      .shows_default();
  flags.add("--beam-size", arguments.beam_size, "1 is greedy search").range(1, 64).shows_default();
  flags.add("--runs", arguments.runs, "Timed rounds of each stage")
      .range(1, 100000)
      .shows_default();
  flags.add_switch("--no-kernels", arguments.kernels, false, "Leaves out the kernel profile");
  flags.add("--format", arguments.format, "The form of the report").one_of({"text", "json"});
  flags.add("--trace", arguments.trace, "Writes a trace for Perfetto").takes("FILE");
  flags.add("--until", arguments.until, "Stops after this stage").takes("STAGE");
  flags.add("--size", arguments.size, "Of the image, for a model that makes one")
      .takes("WxH")
      .check(image_size_error)
      .shows_default();

  flags.group("Language models");
  flags.add("--prompt-tokens", arguments.prompt_tokens, "The length of the timed prompt")
      .range(1, most_tokens)
      .shows_default();
  flags.add("--new-tokens", arguments.new_tokens, "Tokens generated in each round")
      .range(1, most_tokens)
      .shows_default();
  flags.add("--cached-tokens", arguments.cached_tokens, "Tokens that come before those")
      .range(0, most_tokens)
      .shows_default();
  flags.add_switch("--reuse", arguments.reuse, true, "Also times a cached prompt, and speculation");
  flags.add_switch("--quantize-cache", arguments.quantize_cache, true,
                   "Keeps keys and values in 8 bits");
}

}  // namespace

Action bench_command(Flags& flags) { return make_action(flags, declare, bench); }

}  // namespace warploom::cli
