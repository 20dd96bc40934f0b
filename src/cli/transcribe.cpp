#include <filesystem>
#include <map>
#include <optional>

#include "base/fail.h"
#include "base/files.h"
#include "cli/commands.h"

namespace warploom::cli {
namespace {

namespace fs = std::filesystem;

fs::path output_path(const TranscribeArguments& arguments, const fs::path& audio) {
  return fs::path(arguments.output_dir) / (audio.stem().string() + "." + arguments.format);
}

/// Before any work, so that none is lost.
void prepare_outputs(const TranscribeArguments& arguments) {
  std::map<fs::path, std::string> sources;
  for (const std::string& audio : arguments.audio) {
    const auto [entry, added] = sources.emplace(output_path(arguments, audio), audio);
    if (!added) {
      reject("{} and {} would both be written to {}; use a folder for each", entry->second, audio,
             entry->first.string());
    }
  }
  create_folder(arguments.output_dir);
}

void transcribe_file(const Whisper& whisper, AudioReader& audio, const std::string& name,
                     const TranscribeArguments& arguments, TranscribeOptions options,
                     Console& console) {
  const TranscriptFormat format = parse_transcript_format(arguments.format);
  if (!arguments.output_dir.empty()) {
    const fs::path path = output_path(arguments, name);
    write_file(path, format_transcript(whisper.transcribe(audio, options), format));
    console.note("wrote " + path.string());
    return;
  }
  if (arguments.audio.size() > 1) console.note(name + ":");
  TranscriptWriter writer(format);
  options.on_segment = [&](const Segment& segment) { console.result(writer.add(segment)); };
  console.result(writer.finish(whisper.transcribe(audio, options)));
}

}  // namespace

int transcribe(const CommonArguments& common, const TranscribeArguments& arguments,
               Console& console) {
  TranscribeOptions options = arguments.options;
  if (options.language == "auto") options.language.clear();
  options.task = arguments.task == "translate" ? WhisperTask::translate : WhisperTask::transcribe;
  options.seed = common.seed;
  options.reporter = console.reporter();
  if (!arguments.output_dir.empty()) prepare_outputs(arguments);

  const Device device = open_device(common, console);
  const std::string model(common.model.empty() ? Whisper::default_model : common.model);
  const Precision precision = parse_precision(common.precision);
  std::optional<Whisper> whisper;
  std::size_t failures = 0;
  const auto skip_file = [&](const Error& error) {
    console.error(error.what());
    ++failures;
  };
  for (const std::string& name : arguments.audio) {
    // The audio is opened before the model, so that a mistyped name does not cost a download.
    std::optional<AudioReader> audio;
    try {
      audio.emplace(name, Whisper::sample_rate, options.reporter);
    } catch (const Error& error) {
      skip_file(error);
      continue;
    }
    if (!whisper) whisper.emplace(open_checkpoint(model, common, console), device, precision);
    try {
      transcribe_file(*whisper, *audio, name, arguments, options, console);
    } catch (const Error& error) {
      // A bad option would fail for every other file too.
      if (error.kind() == ErrorKind::invalid_argument) throw;
      skip_file(error);
    }
  }
  if (failures > 0 && arguments.audio.size() > 1) {
    console.error(fmt::format("{} of {} files failed", failures, arguments.audio.size()));
  }
  return failures == 0 ? exit_done : exit_failed;
}

}  // namespace warploom::cli
