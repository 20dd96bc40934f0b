#include "warploom/transcriber.h"

#include "capi/call.h"

using namespace warploom;
using namespace warploom::capi;

struct warploom_whisper {
  std::shared_ptr<Transcriber> model;
};

namespace {

TranscribeOptions read_options(const Call& call, TranscriptFormat format) {
  TranscribeOptions options{.on_segment = [&call](const Segment& each) { call.emit(each.text); },
                            .reporter = call.reporter()};
  const auto task = call.get<std::string>("task", "transcribe");
  if (task == "translate") {
    options.task = WhisperTask::translate;
  } else if (task != "transcribe") {
    reject("unknown task '{}'; use transcribe or translate", task);
  } else if (call.has("task")) {
    options.task = WhisperTask::transcribe;
  }
  call.read("language", options.language);
  call.read("beam_size", options.beam_size);
  call.read("temperature", options.temperatures);
  call.read("timestamps", options.timestamps);
  options.word_timestamps = call.get("word_timestamps", is_subtitles(format));
  call.read("condition_on_previous_text", options.condition_on_previous_text);
  call.read("initial_prompt", options.initial_prompt);
  call.read("hotwords", options.hotwords);
  call.read("start", options.start);
  call.read("end", options.end);
  call.read("batched", options.batched);
  call.read("seed", options.seed);
  options.voice.reset();
  if (const auto vad = call.get<std::string>("vad", "auto"); vad != "off") {
    options.voice.emplace(vad, options.reporter);
  }
  return options;
}

const warploom_segment& export_segment(const Segment& segment, Arena& arena) {
  auto& words = arena.keep(std::vector<const warploom_word*>());
  for (const Word& word : segment.words) {
    words.push_back(
        &arena.keep(warploom_word{word.word.c_str(), word.start, word.end, word.probability}));
  }
  return arena.keep(warploom_segment{segment.text.c_str(), segment.start, segment.end, words.size(),
                                     words.data(), segment.language.c_str()});
}

using OpenAudio = std::function<AudioReader(const Reporter&, const AudioOptions&)>;

warploom_transcript* transcribe(const warploom_whisper* whisper, const warploom_options* options,
                                const OpenAudio& open_audio) {
  const Call call(options, {"language", "task", "beam_size", "temperature", "timestamps",
                            "word_timestamps", "condition_on_previous_text", "initial_prompt",
                            "hotwords", "start", "end", "batched", "vad", "seed", "format",
                            "max_line_width", "max_line_count", "track", "channel"});
  const Transcriber& model = *required(whisper, "whisper").model;
  const TranscriptFormat format = parse_transcript_format(call.get<std::string>("format", "txt"));
  const TranscribeOptions settings = read_options(call, format);
  const SubtitleLayout layout{call.get("max_line_width", 0), call.get("max_line_count", 0)};
  const TranscriptWriter checks_the_layout(format, layout);
  AudioOptions source{.voice = settings.voice};
  call.read("track", source.track);
  call.read("channel", source.channel);
  AudioReader audio = open_audio({.on_warning = settings.reporter.on_warning}, source);

  Arena arena;
  const Transcript& transcript = arena.keep(model.transcribe(audio, settings));
  auto& segments = arena.keep(std::vector<const warploom_segment*>());
  for (const Segment& each : transcript.segments) segments.push_back(&export_segment(each, arena));
  const std::string& formatted = arena.keep(format_transcript(transcript, format, layout));
  return arena.release<warploom_transcript>(transcript.text.c_str(), transcript.language.c_str(),
                                            transcript.duration, segments.size(), segments.data(),
                                            formatted.c_str());
}

}  // namespace

warploom_status warploom_whisper_open(const char* model, const warploom_device* device,
                                      const warploom_options* options, warploom_whisper** whisper) {
  return produce(whisper, [&] {
    const Call call(options, {"precision", "quantize", "batch"});
    const std::string id = model == nullptr ? "" : model_id(Task::transcribe, model);
    const char* name = model == nullptr ? nullptr : id.c_str();
    return Arena().release<warploom_whisper>(open_transcriber(
        call.checkpoint(name, default_model(Task::transcribe)), required(device, "device").device,
        {.precision = call.precision(), .batch = call.get("batch", 0)}));
  });
}

warploom_status warploom_whisper_transcribe_file(const warploom_whisper* whisper, const char* path,
                                                 const warploom_options* options,
                                                 warploom_transcript** transcript) {
  return produce(transcript, [&] {
    return transcribe(whisper, options, [&](const Reporter& reporter, const AudioOptions& source) {
      return AudioReader(required_text(path, "path"), Transcriber::sample_rate, reporter, source);
    });
  });
}

warploom_status warploom_whisper_transcribe(const warploom_whisper* whisper, const float* samples,
                                            size_t count, int rate, const warploom_options* options,
                                            warploom_transcript** transcript) {
  return produce(transcript, [&] {
    return transcribe(whisper, options, [&](const Reporter&, const AudioOptions& source) {
      if (source.track || source.channel)
        reject("track and channel are for a file, not for samples");
      const std::span given = required_list(samples, count, "samples");
      return AudioReader(std::vector(given.begin(), given.end()), rate, Transcriber::sample_rate);
    });
  });
}
