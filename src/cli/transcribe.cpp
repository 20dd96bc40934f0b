#include "cli/transcribe.h"

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <map>
#include <mutex>
#include <optional>
#include <thread>

#include "base/fail.h"
#include "base/files.h"

namespace warploom::cli {
namespace {

namespace fs = std::filesystem;

/// Enough to fill a GPU's batch with files of one window each.
constexpr int most_open_files = 32;

fs::path output_path(const TranscribeArguments& arguments, const fs::path& audio) {
  const std::string stem = audio == "-" ? "stdin" : audio.stem().string();
  return fs::path(arguments.output_dir) / (stem + "." + arguments.format);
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

TranscriptWriter make_writer(const TranscribeArguments& arguments) {
  return TranscriptWriter(parse_transcript_format(arguments.format), arguments.layout);
}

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

/// Standard output in the order of the files. The first unfinished one is shown as it comes.
class OrderedOutput {
 public:
  OrderedOutput(const std::vector<std::string>& names, Console& console)
      : names_(names), console_(console), files_(names.size()) {}

  void write(std::size_t file, std::string_view text, bool is_last = false) {
    const std::scoped_lock lock(mutex_);
    files_[file].text += text;
    files_[file].finished = is_last;
    for (; current_ < files_.size(); ++current_) {
      Output& output = files_[current_];
      if (!output.text.empty() && names_.size() > 1 && !std::exchange(output.named, true)) {
        console_.note(names_[current_] + ":");
      }
      if (!output.text.empty()) console_.result(std::exchange(output.text, {}));
      if (!output.finished) break;
    }
  }

 private:
  struct Output {
    std::string text;
    bool named = false;
    bool finished = false;
  };

  const std::vector<std::string>& names_;
  Console& console_;
  std::mutex mutex_;
  std::vector<Output> files_;
  std::size_t current_ = 0;
};

/// The files of one command, on any number of threads.
class FileQueue {
 public:
  FileQueue(std::function<Whisper()> load, const TranscribeArguments& arguments,
            TranscribeOptions options, Console& console)
      : load_(std::move(load)),
        arguments_(arguments),
        options_(std::move(options)),
        console_(console),
        output_(arguments.audio, console) {}

  /// Returns how many failed.
  std::size_t run(std::size_t threads) {
    {
      std::vector<std::jthread> others;
      while (others.size() + 1 < threads) others.emplace_back([this] { work(); });
      work();
    }
    if (fatal_) std::rethrow_exception(fatal_);
    return failures_;
  }

 private:
  void work() {
    try {
      for (std::size_t file = next_++; file < arguments_.audio.size(); file = next_++) {
        attempt(file);
        output_.write(file, "", true);
        ++finished_;
      }
    } catch (...) {
      const std::scoped_lock lock(mutex_);
      if (!fatal_) fatal_ = std::current_exception();
      stopped_ = true;
    }
  }

  void attempt(std::size_t file) {
    // The audio is opened before the model, so that a mistyped name does not cost a download.
    std::optional<AudioReader> audio;
    try {
      audio = open_audio(arguments_.audio[file], arguments_, options_.reporter);
    } catch (const Error& error) {
      return skip(error, file);
    }
    const Whisper whisper = model();
    try {
      transcribe(whisper, *audio, file);
    } catch (const Error& error) {
      skip(error, file);
    }
  }

  void skip(const Error& error, std::size_t file) {
    // A bad option would fail for every other file too.
    if (error.kind() == ErrorKind::invalid_argument) throw error;
    const std::string& path = arguments_.audio[file];
    const std::string name = path == "-" ? "standard input" : path, message = error.what();
    console_.error(message.find(name) == std::string::npos ? name + ": " + message : message);
    ++failures_;
  }

  Whisper model() {
    const std::scoped_lock lock(mutex_);
    if (fatal_) std::rethrow_exception(fatal_);
    try {
      if (!whisper_) whisper_ = load_();
    } catch (...) {
      fatal_ = std::current_exception();
      throw;
    }
    return *whisper_;
  }

  void report(const Progress& progress) const {
    if (stopped_) reject("another file has stopped the command");
    const std::size_t files = arguments_.audio.size();
    const bool alone = std::min<std::size_t>(next_, files) == finished_ + 1;
    options_.reporter.progress(alone ? progress
                                     : Progress{progress.task, static_cast<double>(finished_),
                                                static_cast<double>(files), "files"});
  }

  void transcribe(const Whisper& whisper, AudioReader& audio, std::size_t file) {
    TranscribeOptions options = options_;
    options.reporter.on_progress = [this](const Progress& progress) { report(progress); };
    if (!arguments_.output_dir.empty()) {
      const fs::path path = output_path(arguments_, arguments_.audio[file]);
      write_file(path,
                 format_transcript(whisper.transcribe(audio, options),
                                   parse_transcript_format(arguments_.format), arguments_.layout));
      console_.note("wrote " + path.string());
      return;
    }
    TranscriptWriter writer = make_writer(arguments_);
    options.on_segment = [&](const Segment& segment) { output_.write(file, writer.add(segment)); };
    output_.write(file, writer.finish(whisper.transcribe(audio, options)));
  }

  std::function<Whisper()> load_;
  const TranscribeArguments& arguments_;
  TranscribeOptions options_;
  Console& console_;
  OrderedOutput output_;

  std::mutex mutex_;
  std::optional<Whisper> whisper_;
  std::exception_ptr fatal_;
  std::atomic<bool> stopped_ = false;
  std::atomic<std::size_t> next_ = 0, finished_ = 0, failures_ = 0;
};

}  // namespace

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

int transcribe(const CommonArguments& common, const TranscribeArguments& arguments,
               Console& console) {
  const std::size_t files = arguments.audio.size();
  if (std::ranges::count(arguments.audio, "-") > 1) reject("standard input can be read only once");
  if (arguments.live && files > 1) reject("--live takes one stream, not {}", files);
  make_writer(arguments);  // Refuses a bad layout before any work.
  if (!arguments.output_dir.empty()) prepare_outputs(arguments);
  const TranscribeOptions options = options_of(common, arguments, console);

  const Device device = open_device(common, console);
  const bool in_turn = arguments.live || (arguments.batch == 0 && device.info().name == "cpu");
  const int batch = in_turn ? 1 : arguments.batch;
  const auto load = [&] {
    const std::string model(common.model.empty() ? Whisper::default_model : common.model);
    return Whisper(open_checkpoint(model, common, console), device,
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
  const std::size_t failures =
      FileQueue(load, arguments, options, console).run(std::min<std::size_t>(files, at_once));
  if (failures > 0 && files > 1)
    console.error(fmt::format("{} of {} files failed", failures, files));
  return failures == 0 ? exit_done : exit_failed;
}

}  // namespace warploom::cli
