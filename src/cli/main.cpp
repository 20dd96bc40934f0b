// The command line. CLI11 is slow to compile, so it appears in this file alone.

#include <CLI/CLI.hpp>
#include <new>

#include "cli/commands.h"
#include "cli/image_size.h"
#include "cli/imagine.h"
#include "cli/onnx.h"
#include "cli/segment.h"
#include "cli/serve.h"

namespace warploom::cli {
namespace {

constexpr int max_tokens = 1 << 24;

/// An option that takes one of a few words.
CLI::Option* add_choice(CLI::App& command, const std::string& name, std::string& value,
                        const std::string& help, const std::vector<std::string>& words) {
  return command.add_option(name, value, help)->check(CLI::IsMember(words))->capture_default_str();
}

/// The names of the quantised types, up to `last`.
std::vector<std::string> quantised_types(DType last) {
  std::vector<std::string> names;
  for (int i = static_cast<int>(DType::q4_0); i <= static_cast<int>(last); ++i) {
    names.emplace_back(to_string(static_cast<DType>(i)));
  }
  return names;
}

CLI::App& add_command(CLI::App& app, const std::string& name, const std::string& help,
                      CommonArguments& common) {
  CLI::App& command = *app.add_subcommand(name, help);
  command.option_defaults()->group("Common options");
  command.add_option("--device", common.device, "auto, cpu, cuda[:N] or vulkan[:N]")
      ->capture_default_str();
  add_choice(command, "--precision", common.precision, "The type of matmul and attention operands",
             {"auto", "f32", "f16", "bf16"});
  command.add_option("--quantize", common.quantize, "Quantises the matrices as they are loaded")
      ->transform(CLI::IsMember(quantised_types(DType::fp8), CLI::ignore_case));
  command.add_option("--threads", common.threads, "CPU threads; by default, all that may be used")
      ->check(CLI::Range(0, 1024));
  command.add_option("--seed", common.seed, "For sampling and for random weights");
  command.add_option("--cache-dir", common.cache.folder, "For GPU binaries and quantised weights")
      ->type_name("DIR");
  command
      .add_option("--cache-limit", common.cache.limit_bytes, "Such as 5GiB; 0 turns the cache off")
      ->transform(CLI::AsSizeValue(true))
      ->type_name("SIZE");
  command.add_flag("--strict", common.strict, "Fail rather than run any step on the CPU instead");
  command.add_flag("-q,--quiet", common.quiet, "Show only results and errors");
  command.option_defaults()->group("Options");
  return command;
}

void add_model(CLI::App& command, CommonArguments& common) {
  command
      .add_option("MODEL,--model", common.model,
                  "A hub id, a folder, or a .safetensors, .gguf or .onnx file")
      ->required();
}

CLI::Option* add_graph(CLI::App& command, GraphArguments& graph) {
  const auto has_name = [](const std::string& text) -> std::string {
    const std::size_t equals = text.find('=');
    return equals == 0 || equals == std::string::npos ? "'" + text + "' is not NAME=FILE.npy" : "";
  };
  CLI::Option* name = command.add_option("--graph", graph.name, "One of the model's named graphs");
  command.add_option("--input", graph.inputs, "An input or a state")
      ->type_name("NAME=FILE.npy")
      ->check(has_name)
      ->needs(name);
  command.add_option("--input-dir", graph.input_dirs, "Takes the other ports from DIR/NAME.npy")
      ->type_name("DIR")
      ->allow_extra_args(false)
      ->needs(name);
  add_choice(command, "--profile", graph.profile, "Replaces the graph's own compile profile",
             {"encoder", "prefill", "decode", "diffusion"})
      ->needs(name);
  add_choice(command, "--fusion", graph.fusion, "Replaces the profile's fusion policy",
             {"none", "regions", "full"})
      ->needs(name);
  command.add_option("--on-host", graph.on_host, "Runs steps of this kind or op on the CPU")
      ->type_name("NAME")
      ->allow_extra_args(false)
      ->needs(name);
  // An ONNX file has one graph, which needs no name.
  command.get_option("--model")->each([&command, name](const std::string& model) {
    if (!names_onnx(model)) return;
    for (CLI::Option* option : command.get_options()) option->remove_needs(name);
  });
  return name;
}

void add_beam_size(CLI::App& command, int& beam_size) {
  command.add_option("--beam-size", beam_size, "1 is greedy search")
      ->check(CLI::Range(1, 64))
      ->capture_default_str();
}

void add_fallback(CLI::App& command, TranscribeOptions& options) {
  command.option_defaults()->group("Fallback")->always_capture_default();
  command.add_option("--temperature", options.temperatures, "Tried in turn; separate with commas")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::Range(0.0, 100.0));
  command.add_option("--compression-ratio-threshold", options.max_compression_ratio,
                     "Retries a window whose text compresses better than this");
  command.add_option("--logprob-threshold", options.min_logprob,
                     "Retries a window whose mean log-probability is below this");
  command.add_option("--no-speech-threshold", options.no_speech_threshold,
                     "Skips such a window instead if its no-speech probability is above this");
}

void add_audio_options(CLI::App& command, TranscribeArguments& arguments) {
  command.option_defaults()->group("Audio");
  command.add_option("--start", arguments.options.start, "Skips this many seconds");
  CLI::Option* end = command.add_option("--end", arguments.options.end, "Stops at this second");
  command.add_option("--duration", arguments.duration, "Stops this long after --start")
      ->excludes(end);
  command.add_option("--vad", arguments.vad, "auto, silero, builtin, off, or Silero's .onnx file")
      ->capture_default_str();
  CLI::Option* pcm =
      add_choice(command, "--pcm", arguments.pcm, "AUDIO is raw samples", {"s16le", "f32le"});
  command.add_option("--pcm-rate", arguments.pcm_format.rate)->capture_default_str()->needs(pcm);
  command.add_option("--pcm-channels", arguments.pcm_format.channels)
      ->capture_default_str()
      ->needs(pcm);
  CLI::Option* live = command
                          .add_flag("--live", arguments.live,
                                    "Gives partial and final results as raw AUDIO arrives")
                          ->excludes("--output-dir");
  command
      .add_option("--pause", arguments.live_options.pause, "Seconds of silence that end a result")
      ->capture_default_str()
      ->needs(live);
}

CLI::App& add_transcribe(CLI::App& app, CommonArguments& common, TranscribeArguments& arguments) {
  CLI::App& command = add_command(app, "transcribe", "Turn speech into text with Whisper", common);
  TranscribeOptions& options = arguments.options;
  command.add_option("AUDIO", arguments.audio, "Audio or video files; - is standard input")
      ->required();
  command
      .add_option("--model", common.model, "A hub id, a folder, or a .safetensors or .gguf file")
      ->default_str(std::string(Whisper::default_model));
  command.add_option("--language", options.language, "Such as de or German; by default, detected");
  add_choice(command, "--task", arguments.task, "translate gives English",
             {"transcribe", "translate"});
  add_beam_size(command, options.beam_size);
  add_choice(command, "--format", arguments.format, "The form of the transcript",
             {"txt", "srt", "vtt", "tsv", "json"});
  command.add_option("--output-dir", arguments.output_dir, "Writes a file there for each AUDIO")
      ->type_name("DIR");
  command.add_flag_callback(
      "--no-timestamps", [&options] { options.timestamps = false; }, "One segment for each window");
  command.add_flag_callback(
      "--no-context", [&options] { options.condition_on_previous_text = false; },
      "Does not show the model the text of earlier windows");
  command.add_flag("--word-timestamps", options.word_timestamps, "Times each word");
  command.add_option("--max-line-width", arguments.layout.max_line_width, "For srt and vtt")
      ->check(CLI::Range(1, 10000));
  command.add_option("--max-line-count", arguments.layout.max_line_count, "In each subtitle")
      ->check(CLI::Range(1, 10000))
      ->needs("--max-line-width");
  command.add_option("--initial-prompt", options.initial_prompt, "Text that the audio continues");
  command.add_option("--hotwords", options.hotwords, "Names and terms to expect throughout");
  command
      .add_option("--batch", arguments.batch,
                  "Windows at once; by default, many on a GPU and 1 on a CPU")
      ->check(CLI::Range(1, 4096));
  add_audio_options(command, arguments);
  add_fallback(command, options);
  return command;
}

void add_sampling(CLI::App& command, GenerateOptions& options) {
  command.option_defaults()->group(
      "Sampling (by default, as the model's generation_config.json says)");
  command.add_option("--temperature", options.temperature, "0 is greedy search")
      ->check(CLI::Range(0.0, 100.0));
  command.add_option("--top-k", options.top_k, "Keeps the K most likely tokens; 0 keeps all")
      ->check(CLI::Range(0, max_tokens));
  command.add_option("--top-p", options.top_p, "Keeps the most likely tokens that add up to P")
      ->check(CLI::Range(0.0, 1.0));
  command.add_option("--repetition-penalty", options.repetition_penalty, "1 is none")
      ->check(CLI::Range(0.01, 100.0));
}

CLI::App& add_generate(CLI::App& app, CommonArguments& common, GenerateArguments& arguments) {
  CLI::App& command = add_command(app, "generate", "Answer or chat with a language model", common);
  command.add_option("PROMPT", arguments.prompt,
                     "Without it, each line of input is a turn of a chat");
  command
      .add_option("--model", common.model, "A hub id, a folder, or a .safetensors or .gguf file")
      ->default_str(std::string(Decoder::default_model));
  CLI::Option* raw = command.add_flag("--raw", arguments.raw,
                                      "Continues PROMPT, or the input, without a template");
  command.add_option("--system", arguments.system, "The system message")->excludes(raw);
  command
      .add_flag_callback(
          "--no-thinking", [&arguments] { arguments.thinking = false; },
          "Asks a model that reasons first, such as Qwen3, to answer at once")
      ->excludes(raw);
  command.add_option("--max-tokens", arguments.options.max_tokens, "The most tokens in a reply")
      ->check(CLI::Range(0, max_tokens));
  command.add_option("--stop", arguments.options.stop, "Ends a reply before this text; repeatable")
      ->allow_extra_args(false);
  command
      .add_option("--context", arguments.context, "Tokens in the cache; by default, 4096 or more")
      ->check(CLI::Range(2, max_tokens));
  add_choice(command, "--format", arguments.format, "The form of a reply", {"text", "json"});
  add_sampling(command, arguments.options);
  return command;
}

void add_places(CLI::App& command, const std::string& name, std::vector<double>& numbers, int count,
                const std::string& help) {
  command.add_option(name, numbers, help + "; repeatable")
      ->delimiter(',')
      ->type_size(count)
      ->allow_extra_args(false)
      ->option_text(count == 2 ? "X,Y" : "X0,Y0,X1,Y1");
}

CLI::App& add_segment(CLI::App& app, CommonArguments& common, SegmentArguments& arguments) {
  CLI::App& command =
      add_command(app, "segment", "Find objects and their masks with SAM 3", common);
  command.add_option("IMAGE", arguments.images, "JPEG, PNG or WebP files, or folders")->required();
  command
      .add_option("--model", common.model, "A hub id, a folder, or a .safetensors or .gguf file")
      ->default_str(std::string(Sam3::default_model));
  add_choice(command, "--format", arguments.format, "The form of the list", {"text", "json"});
  command
      .add_option("--output-dir", arguments.output_dir, "Gets masks, cut-outs, overlay and JSON")
      ->type_name("DIR");
  command.option_defaults()->group("Find every object of a kind");
  command.add_option("--text", arguments.phrases, "Short noun phrases")->type_name("PHRASE");
  add_places(command, "--example", arguments.examples, 4, "A box around one of the kind");
  add_places(command, "--negative-example", arguments.negative_examples, 4, "A box around another");
  command.add_option("--threshold", arguments.detecting.threshold, "Keeps the scores above it")
      ->check(CLI::Range(0.0, 1.0))
      ->capture_default_str();
  command.add_option("--max-objects", arguments.detecting.max_objects, "For each phrase")
      ->check(CLI::Range(1, 1 << 24));
  command.option_defaults()->group("Select one object");
  add_places(command, "--box", arguments.boxes, 4, "A box around it");
  add_places(command, "--point", arguments.points, 2, "A place on it");
  add_places(command, "--negative-point", arguments.negative_points, 2, "A place off it");
  command.add_option("--mask", arguments.mask, "A rough mask, white on black")->type_name("FILE");
  command.add_flag("--multimask", arguments.selecting.multimask, "Gives three readings, not one");
  return command;
}

void add_flux2_parts(CLI::App& command, ImagineArguments& arguments) {
  command.option_defaults()->group("The model's parts");
  command.add_option("--text-encoder", arguments.text_encoder, "That part, or a pipeline with it")
      ->type_name("MODEL");
  command.add_option("--vae", arguments.vae, "That part, or a pipeline with it")
      ->type_name("MODEL");
  command.add_option("--lora", arguments.loras, "A .safetensors file; repeatable")
      ->type_name("FILE[:WEIGHT]")
      ->allow_extra_args(false);
  add_choice(command, "--variant", arguments.variant, "Which klein a single file is",
             {"distilled", "base", "kv"});
  command.add_option("--memory-limit", arguments.memory_limit, "Of the device, such as 6GiB")
      ->transform(CLI::AsSizeValue(true))
      ->type_name("SIZE");
}

CLI::App& add_imagine(CLI::App& app, CommonArguments& common, ImagineArguments& arguments) {
  CLI::App& command = add_command(app, "imagine", "Make or edit an image with FLUX.2", common);
  ImagineOptions& options = arguments.options;
  command.add_option("PROMPT", arguments.prompt, "What to show, or what to change")->required();
  command
      .add_option("--model", common.model, "A hub id, a folder, or a .safetensors or .gguf file")
      ->default_str(std::string(Flux2::default_model));
  command.add_option("-o,--output", arguments.output, "PNG, JPEG or WebP; else image-SEED.png")
      ->type_name("FILE");
  command.add_option("--size", arguments.size, "By default, the first reference's, or 1024x1024")
      ->type_name("WxH")
      ->check(image_size_error);
  command.add_option("--image", arguments.images, "Reference images")->type_name("REF");
  command.add_option("--steps", options.steps, "By default, 4 if the model is distilled, or 50")
      ->check(CLI::Range(1, 10000));
  command.add_option("--guidance", options.guidance, "For base models and dev; by default, 4")
      ->check(CLI::Range(0.0, 1000.0));
  command.add_option("--negative-prompt", options.negative_prompt, "For base models");
  command.add_option("-n,--count", options.count, "Images, from seeds that count up")
      ->check(CLI::Range(1, 10000));
  command.add_option("--latents", arguments.latents, "The noise to start from")
      ->type_name("FILE.npy");
  add_choice(command, "--format", arguments.format, "The form of the report", {"text", "json"});
  add_flux2_parts(command, arguments);
  command.callback([&] { arguments.has_seed = command.count("--seed") != 0; });
  return command;
}

CLI::App& add_serve(CLI::App& app, CommonArguments& common, ServeArguments& arguments) {
  CLI::App& command = add_command(app, "serve", "Serve models to OpenAI's clients", common);
  command.remove_option(command.get_option("--seed"));
  server::Settings& settings = arguments.settings;
  command.add_option("MODEL,--model", arguments.models, "Hub ids, folders or files, of any kind")
      ->type_name("[NAME=]MODEL")
      ->required();
  command.add_option("--api-key", settings.api_key, "Needed unless --host is loopback")
      ->envname("WARPLOOM_API_KEY");
  command.add_option("--max-body", settings.max_body, "Of a request; by default, 32MiB")
      ->transform(CLI::AsSizeValue(true))
      ->type_name("SIZE");
  command.add_option("--batch", arguments.batch, "Chats, or windows of audio, that run at once")
      ->check(CLI::Range(1, 1024));
  command
      .add_option("--context", arguments.context, "Tokens for each chat; by default, 4096 or more")
      ->check(CLI::Range(2, max_tokens));
  command.add_flag("--reproducible", arguments.reproducible, "No chat shares a step or a cache");
  command.option_defaults()->always_capture_default();
  command.add_option("--host", settings.host, "The address to listen on");
  command.add_option("--port", settings.port, "0 takes a free one")->check(CLI::Range(0, 65535));
  command.add_option("--queue", settings.queue, "Requests that may run or wait at once")
      ->check(CLI::Range(1, 512));
  command.add_option("--vad", arguments.vad, "auto, silero, builtin, off, or Silero's .onnx file");
  return command;
}

CLI::App& add_run(CLI::App& app, CommonArguments& common, RunArguments& arguments) {
  CLI::App& command = add_command(app, "run", "Run one graph of a model on .npy files", common);
  add_model(command, common);
  add_graph(command, arguments.graph);
  command
      .add_option("--output-dir", arguments.output_dir, "Gets NAME.npy for each output and state")
      ->type_name("DIR")
      ->capture_default_str();
  return command;
}

CLI::App& add_inspect(CLI::App& app, CommonArguments& common, InspectArguments& arguments) {
  CLI::App& command =
      add_command(app, "inspect", "Show a model's tensors, or how a graph compiles", common);
  add_model(command, common);
  CLI::Option* graph = add_graph(command, arguments.graph);
  add_choice(command, "--stage", arguments.stage, "How far to compile",
             {"hir", "mir", "fused", "plan"})
      ->needs(graph);
  add_choice(command, "--format", arguments.format, "The form of the graph", {"text", "svg"});
  command.add_flag("--random-weights", arguments.random_weights, "Needs only the model's config");
  return command;
}

CLI::App& add_bench(CLI::App& app, CommonArguments& common, BenchArguments& arguments) {
  CLI::App& command = add_command(app, "bench", "Time a model's stages and kernels", common);
  add_model(command, common);
  command.add_flag("--random-weights", arguments.random_weights, "Needs only the model's config");
  command.add_option("--batch", arguments.batch, "Inputs that run side by side")
      ->check(CLI::Range(1, 4096))
      ->capture_default_str();
  add_beam_size(command, arguments.beam_size);
  command.add_option("--runs", arguments.runs, "Timed rounds of each stage")
      ->check(CLI::Range(1, 100000))
      ->capture_default_str();
  command.add_flag_callback(
      "--no-kernels", [&arguments] { arguments.kernels = false; }, "Leaves out the kernel profile");
  add_choice(command, "--format", arguments.format, "The form of the report", {"text", "json"});
  command
      .add_option("--input-dir", arguments.graph.input_dirs,
                  "An ONNX file's inputs, as DIR/NAME.npy")
      ->type_name("DIR")
      ->allow_extra_args(false);
  command.add_option("--trace", arguments.trace, "Writes a trace for Perfetto")->type_name("FILE");
  command.add_option("--until", arguments.until, "Stops after this stage")->type_name("STAGE");
  command.add_option("--size", arguments.size, "Of the image that FLUX.2 makes")
      ->type_name("WxH")
      ->check(image_size_error)
      ->capture_default_str();
  command.option_defaults()->group("Language models")->always_capture_default();
  command.add_option("--prompt-tokens", arguments.prompt_tokens, "The length of the timed prompt")
      ->check(CLI::Range(1, max_tokens));
  command.add_option("--new-tokens", arguments.new_tokens, "Tokens generated in each round")
      ->check(CLI::Range(1, max_tokens));
  command.add_option("--cached-tokens", arguments.cached_tokens, "Tokens that come before those")
      ->check(CLI::Range(0, max_tokens));
  return command;
}

CLI::App& add_cache(CLI::App& app, CommonArguments& common, CacheArguments& arguments) {
  CLI::App& command = add_command(app, "cache", "Show or clear the ahead-of-time cache", common);
  add_choice(command, "ACTION", arguments.action, "Downloaded models are not part of it",
             {"show", "clear"});
  add_choice(command, "--format", arguments.format, "The form of the report", {"text", "json"});
  return command;
}

CLI::App& add_quantize(CLI::App& app, CommonArguments& common, QuantizeArguments& arguments) {
  CLI::App& command = add_command(app, "quantize", "Write a model as one GGUF file", common);
  command.remove_option(command.get_option("--quantize"));
  add_model(command, common);
  std::vector<std::string> types = quantised_types(DType::iq4_xs);
  types.insert(types.end(), {"f32", "f16", "bf16"});
  command.add_option("--type", arguments.type, "The type of the matrices")
      ->transform(CLI::IsMember(types, CLI::ignore_case))
      ->capture_default_str();
  command.add_option("-o,--output", arguments.output)->type_name("FILE.gguf")->required();
  return command;
}

int dispatch(int argc, char** argv) {
  CLI::App app("Warploom compiles and runs neural networks.", "warploom");
  app.set_version_flag("--version", "warploom " WARPLOOM_VERSION);
  app.require_subcommand(0, 1);

  CommonArguments common;
  TranscribeArguments transcribing;
  GenerateArguments generating;
  SegmentArguments segmenting;
  ImagineArguments imagining;
  ServeArguments serving;
  RunArguments running;
  InspectArguments inspecting;
  BenchArguments benching;
  CacheArguments caching;
  QuantizeArguments quantizing;
  DevicesArguments listing;
  const CLI::App& transcribe_command = add_transcribe(app, common, transcribing);
  const CLI::App& generate_command = add_generate(app, common, generating);
  const CLI::App& segment_command = add_segment(app, common, segmenting);
  const CLI::App& imagine_command = add_imagine(app, common, imagining);
  const CLI::App& serve_command = add_serve(app, common, serving);
  const CLI::App& run_command = add_run(app, common, running);
  const CLI::App& inspect_command = add_inspect(app, common, inspecting);
  const CLI::App& bench_command = add_bench(app, common, benching);
  const CLI::App& quantize_command = add_quantize(app, common, quantizing);
  const CLI::App& cache_command = add_cache(app, common, caching);
  CLI::App& devices_command =
      add_command(app, "devices", "List the devices, and why a backend has none", common);
  add_choice(devices_command, "--format", listing.format, "The form of the list", {"text", "json"});

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? exit_done : exit_usage;
  }

  Console console(common.quiet);
  if (transcribe_command.parsed()) return transcribe(common, transcribing, console);
  if (generate_command.parsed()) return generate(common, generating, console);
  if (segment_command.parsed()) return segment(common, segmenting, console);
  if (imagine_command.parsed()) return imagine(common, imagining, console);
  if (serve_command.parsed()) return serve(common, serving, console);
  if (run_command.parsed()) return run(common, running, console);
  if (inspect_command.parsed()) return inspect(common, inspecting, console);
  if (bench_command.parsed()) return bench(common, benching, console);
  if (quantize_command.parsed()) return quantize(common, quantizing, console);
  if (cache_command.parsed()) return cache(common, caching, console);
  if (devices_command.parsed()) return devices(listing, console);
  std::cerr << app.help();
  return exit_usage;
}

}  // namespace
}  // namespace warploom::cli

int main(int argc, char** argv) {
  using warploom::cli::Console;
  try {
    return warploom::cli::dispatch(argc, argv);
  } catch (const std::bad_alloc&) {
    Console(false).error("out of memory; try a smaller model, batch or beam size");
  } catch (const std::exception& error) {
    Console(false).error(error.what());
  }
  return warploom::cli::exit_failed;
}
