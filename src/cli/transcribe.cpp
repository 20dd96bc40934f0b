#include "cli/transcribe.h"

#include <algorithm>

#include "base/fail.h"

namespace warploom::cli {
namespace {

/// Enough to fill a GPU's batch with files of one window each.
constexpr int most_open_files = 32;

TranscribeOptions options_of(const CommonArguments& common, const TranscribeArguments& arguments,
                             Console& console) {
  TranscribeOptions options = arguments.options;
  if (options.language == "auto") options.language.clear();
  if (!arguments.task.empty()) {
    options.task = arguments.task == "translate" ? WhisperTask::translate : WhisperTask::transcribe;
  }
  options.seed = common.seed;
  options.reporter = console.reporter();
  if (arguments.duration) options.end = options.start + *arguments.duration;
  if (arguments.batch > 0) options.batched = arguments.batch > 1;
  if (arguments.times_subtitle_words && std::ranges::any_of(arguments.formats, is_subtitles)) {
    options.word_timestamps = true;
  }
  options.voice = open_detector(arguments.vad, options.reporter);
  return options;
}

int transcribe(const CommonArguments& common, const TranscribeArguments& arguments,
               Console& console) {
  if (std::ranges::none_of(arguments.formats, is_subtitles)) {
    const TranscriptWriter refuses_a_layout(arguments.formats[0], arguments.layout);
  }
  const std::vector<Recording> recordings = plan_recordings(arguments, console);
  const std::size_t files = recordings.size();
  if (files == 0) return exit_done;
  const TranscribeOptions options = options_of(common, arguments, console);

  const Device device = open_device(common, console);
  const bool in_turn = arguments.live || (arguments.batch == 0 && device.info().name == "cpu");
  const int batch = in_turn ? 1 : arguments.batch;
  const auto load = [&] {
    return open_transcriber(
        open_checkpoint(model_id(Task::transcribe, common.model), common, console), device,
        {.precision = parse_precision(common.precision), .batch = batch});
  };
  if (arguments.live) {
    // The reader may outlive the console, so it has one of its own.
    const auto warn = [quiet = common.quiet](std::string_view text) { Console(quiet).warn(text); };
    AudioReader audio = open_audio(recordings[0].name, arguments, {.reporter = {warn}});
    transcribe_live(*load(), std::move(audio), options, arguments, console);
    return exit_done;
  }

  const int at_once = batch > 0 ? std::min(batch, most_open_files) : most_open_files;
  const std::size_t failures =
      transcribe_files(recordings, load, at_once, options, arguments, console);
  if (failures > 0 && files > 1)
    console.error(fmt::format("{} of {} files failed", failures, files));
  return failures == 0 ? exit_done : exit_failed;
}

void declare_output(Flags& flags, TranscribeArguments& arguments) {
  flags.group("Output");
  flags
      .add("-f,--format,--output-format", arguments.format_names,
           "txt by default; separate several with commas")
      .one_of_any_case({"txt", "srt", "vtt", "tsv", "json", "all"})
      .separated_by_commas();
  const Flag folder =
      flags.add("--output-dir", arguments.output_dir, "Writes a file there for each AUDIO")
          .takes("DIR");
  const Flag file = flags.add("-o,--output", arguments.output, "Its extension gives the format")
                        .takes("FILE")
                        .excludes(folder);
  const Flag overwrite =
      flags.add_switch("--overwrite", arguments.overwrite, true, "Replaces files that exist");
  flags.add_switch("--skip-existing", arguments.skip_existing, true, "Writes only the missing ones")
      .excludes(overwrite);
  flags.add("--max-line-width", arguments.layout.max_line_width, "For srt and vtt; 42 by default")
      .range(1, 10000);
  flags.add("--max-line-count", arguments.layout.max_line_count, "In each subtitle; 2 by default")
      .range(1, 10000);
  const Flag live = flags
                        .add_switch("--live", arguments.live, true,
                                    "Gives partial and final results as raw AUDIO arrives")
                        .excludes(folder)
                        .excludes(file);
  flags.add("--pause", arguments.live_options.pause, "Seconds of silence that end a result")
      .shows_default()
      .needs(live);
  flags.finish_with([&] { return settle_outputs(arguments); });
}

void declare_audio(Flags& flags, TranscribeArguments& arguments) {
  flags.group("Audio");
  flags.add("--track", arguments.source.track, "A sound track, from 0; by default, one with speech")
      .range(0, 9999);
  flags.add("--channel", arguments.source.channel, "One channel, from 0; by default, a mix")
      .range(0, 9999);
  flags.add("--start", arguments.options.start, "Skips to this time, such as 65 or 1:05")
      .in_seconds();
  const Flag end = flags.add("--end", arguments.options.end, "Stops at this time").in_seconds();
  flags.add("--duration", arguments.duration, "Stops this long after --start")
      .in_seconds()
      .excludes(end);
  add_detector_flag(flags, arguments.vad);
  const Flag pcm =
      flags.add("--pcm", arguments.pcm, "AUDIO is raw samples").one_of({"s16le", "f32le"});
  flags.add("--pcm-rate", arguments.pcm_format.rate).shows_default().needs(pcm);
  flags.add("--pcm-channels", arguments.pcm_format.channels).shows_default().needs(pcm);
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
  flags.add("AUDIO", arguments.audio, "Audio or video files, or folders; - is standard input")
      .required();
  add_model_flag(flags, common, default_model(Task::transcribe));
  flags.add("--language", options.language, "Such as de or German; by default, detected");
  flags.add("--task", arguments.task, "translate gives English")
      .one_of({"transcribe", "translate"});
  flags
      .add("--beam-size", options.beam_size,
           "1 is greedy search; by default, five beams only where that is unsure")
      .range(1, 64);
  flags.add_switch("--no-timestamps", options.timestamps, false, "One segment for each window");
  flags.add_switch("--no-context", options.condition_on_previous_text, false,
                   "Does not show the model the text of earlier windows");
  const Flag words = flags.add_switch("--word-timestamps", options.word_timestamps, true,
                                      "Times each word, as srt and vtt do by default");
  flags
      .add_switch("--no-word-timestamps", arguments.times_subtitle_words, false,
                  "Times subtitles by their share of the text")
      .excludes(words);
  flags.add("--initial-prompt", options.initial_prompt, "Text that the audio continues").prompt();
  flags.add("--hotwords", options.hotwords, "Names and terms to expect throughout").prompt();
  flags.add("--batch", arguments.batch, "Windows at once; by default, many on a GPU and 1 on a CPU")
      .range(1, 4096);
  declare_output(flags, arguments);
  declare_audio(flags, arguments);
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
                       const TranscribeOptions& options) {
  AudioOptions source = arguments.source;
  source.voice = options.voice;
  if (arguments.pcm.empty() && !arguments.live) {
    return {name, Transcriber::sample_rate, options.reporter, source};
  }
  PcmFormat format = arguments.pcm_format;
  if (arguments.pcm == "f32le") format.encoding = PcmFormat::Encoding::f32;
  return AudioReader::from_pcm(name, format, Transcriber::sample_rate, options.reporter, source);
}

SubtitleLayout layout_for(const TranscribeArguments& arguments, TranscriptFormat format) {
  return is_subtitles(format) ? arguments.layout : SubtitleLayout();
}

}  // namespace warploom::cli
