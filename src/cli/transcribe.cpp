#include "cli/transcribe.h"

#include <algorithm>

#include "base/fail.h"
#include "cli/outputs.h"

namespace warploom::cli {
namespace {

namespace fs = std::filesystem;

/// Enough to fill a GPU's batch with files of one window each.
constexpr int most_open_files = 32;

TranscribeOptions options_of(const CommonArguments& common, const TranscribeArguments& arguments,
                             Console& console) {
  TranscribeOptions options = arguments.options;
  if (options.language == "auto") options.language.clear();
  options.task = arguments.task == "translate" ? WhisperTask::translate : WhisperTask::transcribe;
  options.seed = common.seed;
  options.reporter = console.reporter();
  if (arguments.duration) options.end = options.start + *arguments.duration;
  if (arguments.batch > 0) options.batched = arguments.batch > 1;
  if (arguments.layout.max_line_width > 0) options.word_timestamps = true;
  options.voice = open_detector(arguments.vad, options.reporter);
  return options;
}

int transcribe(const CommonArguments& common, const TranscribeArguments& arguments,
               Console& console) {
  const std::size_t files = arguments.audio.size();
  if (std::ranges::count(arguments.audio, "-") > 1) reject("standard input can be read only once");
  if (arguments.live && files > 1) reject("--live takes one stream, not {}", files);
  const TranscriptWriter checks_the_layout(parse_transcript_format(arguments.format),
                                           arguments.layout);
  if (!arguments.output_dir.empty()) {
    prepare_outputs(arguments.audio,
                    [&](const std::string& audio) { return output_path(arguments, audio); });
  }
  const TranscribeOptions options = options_of(common, arguments, console);

  const Device device = open_device(common, console);
  const bool in_turn = arguments.live || (arguments.batch == 0 && device.info().name == "cpu");
  const int batch = in_turn ? 1 : arguments.batch;
  const auto load = [&] {
    return Whisper(open_checkpoint(common.model, common, console), device,
                   {parse_precision(common.precision), batch});
  };
  if (arguments.live) {
    // The reader may outlive the console, so it has one of its own.
    const auto warn = [quiet = common.quiet](std::string_view text) { Console(quiet).warn(text); };
    AudioReader audio = open_audio(arguments.audio.front(), arguments, {warn});
    transcribe_live(load(), std::move(audio), options, arguments, console);
    return exit_done;
  }

  const int at_once = batch > 0 ? std::min(batch, most_open_files) : most_open_files;
  const std::size_t failures = transcribe_files(load, at_once, options, arguments, console);
  if (failures > 0 && files > 1)
    console.error(fmt::format("{} of {} files failed", failures, files));
  return failures == 0 ? exit_done : exit_failed;
}

void declare_audio(Flags& flags, TranscribeArguments& arguments, Flag output_dir) {
  flags.group("Audio");
  flags.add("--start", arguments.options.start, "Skips this many seconds");
  const Flag end = flags.add("--end", arguments.options.end, "Stops at this second");
  flags.add("--duration", arguments.duration, "Stops this long after --start").excludes(end);
  add_detector_flag(flags, arguments.vad);
  const Flag pcm =
      flags.add("--pcm", arguments.pcm, "AUDIO is raw samples").one_of({"s16le", "f32le"});
  flags.add("--pcm-rate", arguments.pcm_format.rate).shows_default().needs(pcm);
  flags.add("--pcm-channels", arguments.pcm_format.channels).shows_default().needs(pcm);
  const Flag live = flags
                        .add_switch("--live", arguments.live, true,
                                    "Gives partial and final results as raw AUDIO arrives")
                        .excludes(output_dir);
  flags.add("--pause", arguments.live_options.pause, "Seconds of silence that end a result")
      .shows_default()
      .needs(live);
}

void declare_fallback(Flags& flags, TranscribeOptions& options) {
  flags.group("Fallback");
  flags.add("--temperature", options.temperatures, "Tried in turn; separate with commas")
      .numbers(0)
      .range(0.0, 100.0)
      .shows_default();
  flags
      .add("--compression-ratio-threshold", options.max_compression_ratio,
           "Retries a window whose text compresses better than this")
      .shows_default();
  flags
      .add("--logprob-threshold", options.min_logprob,
           "Retries a window whose mean log-probability is below this")
      .shows_default();
  flags
      .add("--no-speech-threshold", options.no_speech_threshold,
           "Skips such a window instead if its no-speech probability is above this")
      .shows_default();
}

void declare(Flags& flags, CommonArguments& common, TranscribeArguments& arguments) {
  TranscribeOptions& options = arguments.options;
  flags.add("AUDIO", arguments.audio, "Audio or video files; - is standard input").required();
  add_model_flag(flags, common, Whisper::default_model);
  flags.add("--language", options.language, "Such as de or German; by default, detected");
  flags.add("--task", arguments.task, "translate gives English")
      .one_of({"transcribe", "translate"});
  flags.add("--beam-size", options.beam_size, "1 is greedy search").range(1, 64).shows_default();
  flags.add("--format", arguments.format, "The form of the transcript")
      .one_of({"txt", "srt", "vtt", "tsv", "json"});
  const Flag output_dir =
      flags.add("--output-dir", arguments.output_dir, "Writes a file there for each AUDIO")
          .takes("DIR");
  flags.add_switch("--no-timestamps", options.timestamps, false, "One segment for each window");
  flags.add_switch("--no-context", options.condition_on_previous_text, false,
                   "Does not show the model the text of earlier windows");
  flags.add_switch("--word-timestamps", options.word_timestamps, true, "Times each word");
  const Flag width =
      flags.add("--max-line-width", arguments.layout.max_line_width, "For srt and vtt")
          .range(1, 10000);
  flags.add("--max-line-count", arguments.layout.max_line_count, "In each subtitle")
      .range(1, 10000)
      .needs(width);
  flags.add("--initial-prompt", options.initial_prompt, "Text that the audio continues").prompt();
  flags.add("--hotwords", options.hotwords, "Names and terms to expect throughout").prompt();
  flags.add("--batch", arguments.batch, "Windows at once; by default, many on a GPU and 1 on a CPU")
      .range(1, 4096);
  declare_audio(flags, arguments, output_dir);
  declare_fallback(flags, options);
}

}  // namespace

Action transcribe_command(Flags& flags) { return make_action(flags, declare, transcribe); }

void add_detector_flag(Flags& flags, std::string& name) {
  flags.add("--vad", name, "auto, silero, builtin, off, or Silero's .onnx file").shows_default();
}

std::optional<VoiceDetector> open_detector(const std::string& name, const Reporter& reporter) {
  if (name == "off") return std::nullopt;
  return VoiceDetector(name, reporter);
}

AudioReader open_audio(const std::string& name, const TranscribeArguments& arguments,
                       const Reporter& reporter) {
  PcmFormat format = arguments.pcm_format;
  if (arguments.pcm.empty() && !arguments.live) return {name, Whisper::sample_rate, reporter};
  if (arguments.pcm == "f32le") format.encoding = PcmFormat::Encoding::f32;
  return AudioReader::from_pcm(name, format, Whisper::sample_rate, reporter);
}

fs::path output_path(const TranscribeArguments& arguments, const fs::path& audio) {
  const std::string stem = audio == "-" ? "stdin" : audio.stem().string();
  return fs::path(arguments.output_dir) / (stem + "." + arguments.format);
}

}  // namespace warploom::cli
