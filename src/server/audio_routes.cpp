// /v1/audio/transcriptions and /v1/audio/translations.

#include "base/parse.h"
#include "server/service.h"
#include "warploom/error.h"

namespace warploom::server {
namespace {

bool wants_words(const Request& request, const std::string& format) {
  const std::string name = "timestamp_granularities";
  bool words = false;
  for (const std::string& granularity : request.texts(name)) {
    if (granularity != "word" && granularity != "segment")
      refuse(name, "may list word and segment");
    words = words || granularity == "word";
  }
  if (words && format != "verbose_json") refuse(name, "needs the response_format verbose_json");
  return words;
}

/// When a window is tried again, and when it is given up.
void read_fallback(const Request& request, TranscribeOptions& options) {
  constexpr std::size_t most_temperatures = 16;
  constexpr double unbounded = 1e9;
  if (request.find("seed")) options.seed = request.seed();
  // As with OpenAI, 0 rises by itself when a window fails.
  if (const double temperature = request.number("temperature", 0, 1).value_or(0); temperature > 0) {
    options.temperatures = {temperature};
  }
  if (const std::optional<std::string> text = request.text("temperatures")) {
    const Json list = parse_or_null("[" + *text + "]");
    const auto is_valid = [](const Json& value) {
      return value.is_number() && value >= 0 && value <= 1;
    };
    if (list.empty() || list.size() > most_temperatures ||
        !std::all_of(list.begin(), list.end(), is_valid))
      refuse("temperatures", "must be up to 16 numbers from 0 to 1, with commas between them");
    options.temperatures = list.get<std::vector<double>>();
  }
  for (const auto& [name, value] :
       {std::pair("compression_ratio_threshold", &options.max_compression_ratio),
        {"logprob_threshold", &options.min_logprob},
        {"no_speech_threshold", &options.no_speech_threshold}}) {
    *value = request.number(name, -unbounded, unbounded).value_or(*value);
  }
}

SubtitleLayout read_layout(const Request& request) {
  constexpr int most = 10000;
  SubtitleLayout layout;
  layout.max_line_width = static_cast<int>(request.integer("max_line_width", 1, most).value_or(0));
  layout.max_line_count = static_cast<int>(request.integer("max_line_count", 1, most).value_or(0));
  return layout;
}

TranscribeOptions read_options(const Request& request, WhisperTask task,
                               const std::string& format) {
  request.forbid_all(
      {"include", "known_speaker_names", "known_speaker_references", "keywords", "languages"});
  request.forbid("chunking_strategy", "auto");
  request.forbid_all({"top_p", "repetition_penalty"}, 1);
  request.forbid_all({"min_p", "frequency_penalty", "presence_penalty"}, 0);
  constexpr double longest = 1e9;
  TranscribeOptions options;
  options.task = task;
  options.language = request.text("language").value_or("");
  options.initial_prompt = request.text("prompt").value_or("");
  options.hotwords = request.text("hotwords").value_or("");
  options.beam_size = static_cast<int>(request.integer("beam_size", 1, 8).value_or(0));
  // Cues are cut between words, and take their times.
  options.word_timestamps = request.flag(
      "word_timestamps", wants_words(request, format) || format == "srt" || format == "vtt");
  options.timestamps = request.flag("timestamps", true);
  options.condition_on_previous_text = request.flag("condition_on_previous_text", true);
  options.start = request.number("start", 0, longest).value_or(0);
  options.end = request.number("end", options.start, longest).value_or(options.end);
  if (request.find("batched")) options.batched = request.flag("batched");
  read_fallback(request, options);
  return options;
}

AudioReader open_upload(const Request& request, const Model& model, const Reporter& log) {
  constexpr int last = 1023;
  const AudioOptions options{.track = request.integer("track", 0, last),
                             .channel = request.integer("channel", 0, last),
                             .voice = model.voice};
  try {
    return AudioReader::from_bytes(request.file("file").content, "the uploaded file",
                                   Transcriber::sample_rate, log, options);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::not_found || (!options.track && !options.channel)) throw;
    throw ApiError(400, error.what());
  }
}

Json verbose(const Transcript& transcript, const TranscribeOptions& options) {
  Json segments = Json::array(), words = Json::array();
  for (const Segment& segment : transcript.segments) {
    segments.push_back({{"id", segments.size()},
                        {"seek", segment.seek},
                        {"start", segment.start},
                        {"end", segment.end},
                        {"text", segment.text},
                        {"language", segment.language},
                        {"tokens", segment.tokens},
                        {"temperature", segment.temperature},
                        {"avg_logprob", segment.avg_logprob},
                        {"compression_ratio", segment.compression_ratio},
                        {"no_speech_prob", segment.no_speech_prob}});
    for (const Word& word : segment.words) {
      words.push_back({{"word", trim(word.word)},
                       {"start", word.start},
                       {"end", word.end},
                       {"probability", word.probability}});
    }
  }
  Json body{{"task", options.task == WhisperTask::translate ? "translate" : "transcribe"},
            {"language", transcript.language},
            {"duration", transcript.duration},
            {"text", trim(transcript.text)},
            {"segments", segments}};
  if (options.word_timestamps) body["words"] = words;
  return body;
}

Answer write(const Transcript& transcript, const TranscribeOptions& options,
             const std::string& format, const SubtitleLayout& layout) {
  if (format == "json") return {to_text({{"text", trim(transcript.text)}})};
  if (format == "verbose_json") return {to_text(verbose(transcript, options))};
  return {format == "text" ? std::string(trim(transcript.text)) + "\n"
                           : format_transcript(transcript, parse_transcript_format(format), layout),
          "text/plain; charset=utf-8"};
}

Answer answer(Service& service, const Request& request, WhisperTask task) {
  const Model& model = service.model_for(request, Task::transcribe);
  const std::string format =
      request.choice("response_format", {"json", "text", "srt", "vtt", "tsv", "verbose_json"});
  TranscribeOptions options = read_options(request, task, format);
  const SubtitleLayout layout =
      format == "srt" || format == "vtt" ? read_layout(request) : SubtitleLayout();
  options.voice = request.flag("vad_filter", true) ? model.voice : std::nullopt;
  options.reporter = request.reporter(service.log);
  const auto run = [&](const TranscribeOptions& with) {
    AudioReader audio = open_upload(request, model, service.log);
    Transcript transcript = model.transcriber->transcribe(audio, with);
    service.count(request, "audio_seconds", transcript.duration);
    return transcript;
  };
  if (!request.flag("stream")) return write(run(options), options, format, layout);

  if (format != "json" && format != "text")
    refuse("stream", "needs the response_format json or text");
  return {.events = [run, options](const Emit& emit) mutable {
    std::string text;
    options.on_segment = [&](const Segment& segment) {
      const std::string delta(text.empty() ? trim(segment.text) : std::string_view(segment.text));
      text += delta;
      emit({to_text({{"type", "transcript.text.delta"}, {"delta", delta}})});
    };
    run(options);
    emit({to_text({{"type", "transcript.text.done"}, {"text", text}})});
  }};
}

}  // namespace

Answer transcribe_audio(Service& service, const Request& request) {
  return answer(service, request, WhisperTask::transcribe);
}

Answer translate_audio(Service& service, const Request& request) {
  return answer(service, request, WhisperTask::translate);
}

}  // namespace warploom::server
