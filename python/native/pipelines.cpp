#include <nanobind/stl/array.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/tuple.h>

#include "bindings.h"
#include "warploom/image_generator.h"
#include "warploom/text_generator.h"
#include "warploom/transcriber.h"

namespace warploom::python {
namespace {

// ---- Speech ----

Transcript transcribe(const Transcriber& model, AudioReader& audio, std::string language,
                      std::optional<bool> translate, int beam_size,
                      std::optional<std::vector<double>> temperatures, bool timestamps,
                      bool word_timestamps, bool condition_on_previous_text,
                      std::string initial_prompt, std::string hotwords, double start, double end,
                      const std::optional<VoiceDetector>& voice, std::optional<bool> batched,
                      std::uint64_t seed, const std::function<void(Segment)>& on_segment,
                      const Reporter& reporter) {
  TranscribeOptions options{.language = std::move(language),
                            .beam_size = beam_size,
                            .timestamps = timestamps,
                            .condition_on_previous_text = condition_on_previous_text,
                            .seed = seed,
                            .on_segment = on_segment,
                            .reporter = reporter,
                            .word_timestamps = word_timestamps,
                            .initial_prompt = std::move(initial_prompt),
                            .hotwords = std::move(hotwords),
                            .start = start,
                            .end = end,
                            .batched = batched};
  if (translate) options.task = *translate ? WhisperTask::translate : WhisperTask::transcribe;
  if (temperatures) options.temperatures = std::move(*temperatures);
  options.voice = voice;
  return model.transcribe(audio, options);
}

void bind_audio(nb::module_& module) {
  nb::class_<VoiceDetector>(module, "VoiceDetector")
      .def(nb::init<const std::string&, const Reporter&>(), WithoutGil());
  nb::class_<AudioOptions>(module, "AudioOptions")
      .def(nb::init<std::optional<int>, std::optional<int>, std::optional<VoiceDetector>>(),
           "track"_a, "channel"_a, "voice"_a);
  nb::class_<AudioReader>(module, "Audio")
      .def_static(
          "from_file",
          [](const std::filesystem::path& path, const Reporter& reporter,
             const AudioOptions& options) {
            return AudioReader(path, Transcriber::sample_rate, reporter, options);
          },
          WithoutGil())
      .def_static(
          "from_bytes",
          [](const nb::bytes& bytes, const Reporter& reporter, const AudioOptions& options) {
            const std::string_view contents(bytes.c_str(), bytes.size());
            const nb::gil_scoped_release released;
            return AudioReader::from_bytes(contents, "the audio", Transcriber::sample_rate,
                                           reporter, options);
          })
      .def_static("from_samples", [](const Array& samples, int source_rate) {
        const std::span values = samples.values<float>();
        return AudioReader(std::vector(values.begin(), values.end()), source_rate,
                           Transcriber::sample_rate);
      });
}

void bind_speech(nb::module_& module) {
  picklable(nb::class_<Word>(module, "Word"), &Word::word, &Word::start, &Word::end,
            &Word::probability)
      .def("__repr__", repr_of({"word", "start", "end"}))
      .def_ro("word", &Word::word)
      .def_ro("start", &Word::start)
      .def_ro("end", &Word::end)
      .def_ro("probability", &Word::probability);
  picklable(nb::class_<Segment>(module, "Segment", "A stretch of speech. Times are in seconds."),
            &Segment::start, &Segment::end, &Segment::text, &Segment::tokens, &Segment::avg_logprob,
            &Segment::no_speech_prob, &Segment::temperature, &Segment::compression_ratio,
            &Segment::seek, &Segment::words, &Segment::language)
      .def("__repr__", repr_of({"start", "end", "text"}))
      .def_ro("start", &Segment::start)
      .def_ro("end", &Segment::end)
      .def_ro("text", &Segment::text)
      .def_ro("tokens", &Segment::tokens)
      .def_ro("avg_logprob", &Segment::avg_logprob)
      .def_ro("no_speech_prob", &Segment::no_speech_prob)
      .def_ro("temperature", &Segment::temperature)
      .def_ro("compression_ratio", &Segment::compression_ratio)
      .def_ro("words", &Segment::words)
      .def_ro("language", &Segment::language);
  picklable(nb::class_<Transcript>(module, "Transcript"), &Transcript::text, &Transcript::language,
            &Transcript::duration, &Transcript::segments)
      .def("__repr__", repr_of({"text", "language", "duration"}))
      .def_ro("text", &Transcript::text)
      .def_ro("language", &Transcript::language)
      .def_ro("duration", &Transcript::duration)
      .def_ro("segments", &Transcript::segments)
      .def(
          "format",
          [](const Transcript& self, std::string_view format, int width, int count) {
            return format_transcript(self, parse_transcript_format(format), {width, count});
          },
          "format"_a, nb::kw_only(), "max_line_width"_a = 0, "max_line_count"_a = 0,
          "The whole file, as txt, srt, vtt, tsv or json. Cues have 2 lines of 42 by default.");

  nb::class_<Transcriber>(module, "Transcriber")
      .def_static("model_id",
                  [](std::string_view name) { return model_id(Task::transcribe, name); })
      .def_static(
          "open",
          [](const Checkpoint& files, const Device& device, std::string_view precision, int batch) {
            return open_transcriber(files, device,
                                    {.precision = parse_precision(precision), .batch = batch});
          },
          WithoutGil())
      .def("languages", &Transcriber::languages)
      .def("transcribe", transcribe, WithoutGil());
}

// ---- Text ----

using PlacedImages = std::vector<std::tuple<Array, std::size_t>>;

ChatMessage message_of(std::string role, std::string content, const PlacedImages& images,
                       std::vector<ToolCall> calls, std::string reasoning, std::string call_id) {
  ChatMessage message{std::move(role),  std::move(content),   {},
                      std::move(calls), std::move(reasoning), std::move(call_id)};
  for (const auto& [pixels, at] : images) message.images.push_back({Image(pixels), at});
  return message;
}

ChatOptions layout_of(
    const std::vector<std::tuple<std::string, std::string, std::string, bool>>& tools,
    const std::string& choice, std::string tool_name, bool parallel, std::optional<bool> thinking,
    std::string effort) {
  ChatOptions layout{.tool_choice = choice == "none"       ? ToolChoice::none
                                    : choice == "required" ? ToolChoice::required
                                                           : ToolChoice::automatic,
                     .tool_name = std::move(tool_name),
                     .parallel_tool_calls = parallel,
                     .reasoning_effort = std::move(effort)};
  for (const auto& [name, description, parameters, strict] : tools)
    layout.tools.push_back({name, description, parameters, strict});
  if (thinking) layout.flags["enable_thinking"] = *thinking;
  return layout;
}

void bind_chats(nb::module_& module) {
  picklable(nb::class_<ToolCall>(module, "ToolCall"), &ToolCall::id, &ToolCall::name,
            &ToolCall::arguments)
      .def(nb::init<std::string, std::string, std::string>(), nb::arg("id"), nb::arg("name"),
           nb::arg("arguments"))
      .def("__repr__", repr_of({"name", "arguments"}))
      .def_ro("id", &ToolCall::id)
      .def_ro("name", &ToolCall::name)
      .def_ro("arguments", &ToolCall::arguments, "The text of a JSON object.");
  nb::class_<ChatMessage>(module, "ChatMessage").def_static("of", message_of);
  nb::class_<ChatOptions>(module, "ChatOptions").def_static("of", layout_of);
}

Generation chat(const TextGenerator& model, const std::vector<ChatMessage>& messages,
                const ChatOptions& layout, const GenerateOptions& options) {
  return model.chat(messages, options, layout);
}

void bind_text(nb::module_& module) {
  bind_chats(module);
  using Options = GenerateOptions;
  nb::class_<Options>(module, "Sampling")
      .def(nb::init<>())
      .def_rw("max_tokens", &Options::max_tokens)
      .def_rw("min_tokens", &Options::min_tokens)
      .def_rw("temperature", &Options::temperature)
      .def_rw("top_k", &Options::top_k)
      .def_rw("top_p", &Options::top_p)
      .def_rw("min_p", &Options::min_p)
      .def_rw("repetition_penalty", &Options::repetition_penalty)
      .def_rw("presence_penalty", &Options::presence_penalty)
      .def_rw("frequency_penalty", &Options::frequency_penalty)
      .def_rw("logit_bias", &Options::logit_bias)
      .def_rw("logprobs", &Options::logprobs)
      .def_rw("seed", &Options::seed)
      .def_rw("stop", &Options::stop)
      .def_rw("stop_token_ids", &Options::stop_token_ids)
      .def_rw("json_schema", &Options::json_schema)
      .def_rw("regex", &Options::regex)
      .def_rw("grammar", &Options::grammar)
      .def_rw("on_text", &Options::on_text)
      .def_rw("on_reasoning", &Options::on_reasoning)
      .def_rw("on_tool_call", &Options::on_tool_call)
      .def_rw("cancelled", &Options::cancelled);
  picklable(nb::class_<Logprob>(module, "Logprob"), &Logprob::token, &Logprob::logprob)
      .def("__repr__", repr_of({"token", "logprob"}))
      .def_ro("token", &Logprob::token)
      .def_ro("logprob", &Logprob::logprob);
  picklable(nb::class_<TokenLogprobs>(module, "TokenLogprobs"), &TokenLogprobs::logprob,
            &TokenLogprobs::top)
      .def("__repr__", repr_of({"logprob", "top"}))
      .def_ro("logprob", &TokenLogprobs::logprob)
      .def_ro("top", &TokenLogprobs::top, "The likeliest first.");
  picklable(nb::class_<Generation>(module, "Generation"), &Generation::text,
            &Generation::prompt_tokens, &Generation::tokens, &Generation::reused_tokens,
            &Generation::finish, &Generation::seed, &Generation::logprobs,
            &Generation::drafted_tokens, &Generation::accepted_tokens, &Generation::reasoning,
            &Generation::tool_calls)
      .def_ro("reasoning", &Generation::reasoning, "What the model thought before its answer.")
      .def_ro("tool_calls", &Generation::tool_calls)
      .def_ro("reused_tokens", &Generation::reused_tokens, "Of the prompt; the cache had them.")
      .def_ro("logprobs", &Generation::logprobs, "For each token, if they were asked for.")
      .def_ro("drafted_tokens", &Generation::drafted_tokens)
      .def_ro("accepted_tokens", &Generation::accepted_tokens)
      .def("__repr__", repr_of({"text", "finish_reason"}))
      .def_ro("text", &Generation::text)
      .def_ro("prompt_tokens", &Generation::prompt_tokens)
      .def_ro("tokens", &Generation::tokens)
      .def_ro("seed", &Generation::seed, "The one that was used.")
      .def_prop_ro("finish_reason", [](const Generation& self) { return to_string(self.finish); });
  nb::class_<TextGenerator>(module, "TextGenerator")
      .def_static(
          "open",
          [](const Checkpoint& files, const Device& device, std::string_view precision,
             std::int64_t context, int batch, bool reproducible, std::size_t cache_memory,
             bool quantize_cache, bool speculate, std::optional<Checkpoint> draft,
             std::optional<Checkpoint> mmproj, const Reporter& reporter) {
            ModelOptions options{parse_precision(precision), reporter, batch, context,
                                 reproducible};
            options.token_loop = {cache_memory, quantize_cache, speculate, std::move(draft)};
            options.mmproj = std::move(mmproj);
            return open_text_generator(files, device, options);
          },
          WithoutGil())
      .def("complete", &TextGenerator::complete, WithoutGil())
      .def("chat", chat, WithoutGil());
}

// ---- Making images ----

std::shared_ptr<ImageGenerator> open_for_images(
    const Checkpoint& files, const Device& device, std::string_view precision,
    std::optional<Checkpoint> text_encoder, std::optional<Checkpoint> vae,
    const std::vector<std::tuple<std::filesystem::path, double>>& loras, std::string variant,
    std::size_t memory_limit, const Reporter& reporter) {
  ModelOptions options{.precision = parse_precision(precision),
                       .reporter = reporter,
                       .text_encoder = std::move(text_encoder),
                       .vae = std::move(vae),
                       .variant = std::move(variant),
                       .memory_limit = memory_limit};
  for (const auto& [file, weight] : loras) options.loras.push_back({file, weight});
  return open_image_generator(files, device, options);
}

Array imagine(const ImageGenerator& model, std::string_view prompt, int width, int height,
              std::optional<int> steps, std::optional<double> guidance, std::string negative_prompt,
              const std::vector<Array>& references, std::uint64_t seed, const Reporter& reporter) {
  ImagineOptions options{.width = width,
                         .height = height,
                         .steps = steps,
                         .guidance = guidance,
                         .negative_prompt = std::move(negative_prompt),
                         .seed = seed,
                         .reporter = reporter};
  for (const Array& pixels : references) options.references.emplace_back(pixels);
  return model.imagine(prompt, options).at(0).image.array();
}

void bind_image_generation(nb::module_& module) {
  module.def(
      "read_image", [](const std::filesystem::path& path) { return read_image(path).array(); },
      "path"_a, WithoutGil(), "An image file as upright sRGB: uint8[height, width, 3].");
  module.def(
      "write_image",
      [](const std::filesystem::path& path, const Array& pixels) {
        write_image(path, Image(pixels));
      },
      WithoutGil());
  nb::class_<ImageGenerator>(module, "ImageGenerator")
      .def_static("open", open_for_images, WithoutGil())
      .def("imagine", imagine, WithoutGil());
}

}  // namespace

void bind_pipelines(nb::module_& module) {
  bind_audio(module);
  bind_speech(module);
  bind_text(module);
  bind_image_generation(module);
  module.attr("default_transcriber") = default_model(Task::transcribe);
  module.attr("default_text_generator") = default_model(Task::generate);
  module.attr("default_image_generator") = default_model(Task::imagine);
}

}  // namespace warploom::python
