#include <algorithm>
#include <atomic>
#include <limits>
#include <mutex>
#include <optional>

#include "base/fail.h"
#include "base/files.h"
#include "base/parallel.h"
#include "cli/json_text.h"
#include "cli/transcribe.h"

namespace warploom::cli {
namespace {

/// Standard output in the order of the files. The first unfinished one is shown as it comes.
class OrderedOutput {
 public:
  OrderedOutput(const std::vector<Recording>& recordings, Console& console)
      : recordings_(recordings), console_(console), files_(recordings.size()) {}

  void write(std::size_t file, std::string_view text, bool is_last = false) {
    const std::scoped_lock lock(mutex_);
    files_[file].text += text;
    files_[file].finished = is_last;
    for (; current_ < files_.size(); ++current_) {
      Output& output = files_[current_];
      if (!output.text.empty() && files_.size() > 1 && !std::exchange(output.named, true)) {
        console_.note(recordings_[current_].name + ":");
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

  const std::vector<Recording>& recordings_;
  Console& console_;
  std::mutex mutex_;
  std::vector<Output> files_;
  std::size_t current_ = 0;
};

/// The files of one command, on any number of threads.
class FileQueue {
 public:
  FileQueue(const std::vector<Recording>& recordings, LoadTranscriber load,
            const TranscribeArguments& arguments, TranscribeOptions options, Console& console)
      : recordings_(recordings),
        load_(std::move(load)),
        arguments_(arguments),
        options_(std::move(options)),
        console_(console),
        output_(recordings, console) {}

  /// Returns how many failed.
  std::size_t run(std::size_t threads) {
    std::vector<std::future<void>> others;
    while (others.size() + 1 < threads)
      others.push_back(std::async(on_any_thread, [this] { work(); }));
    work();
    for (std::future<void>& other : others) other.get();
    if (fatal_) std::rethrow_exception(fatal_);
    return failures_;
  }

 private:
  void work() {
    try {
      for (std::size_t file = next_++; file < recordings_.size(); file = next_++) {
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
      audio = open_audio(recordings_[file].name, arguments_, options_);
    } catch (const Error& error) {
      return skip(error, file);
    }
    const Transcriber& model = loaded_model();
    try {
      recordings_[file].outputs.empty() ? show(model, *audio, file) : save(model, *audio, file);
    } catch (const Error& error) {
      skip(error, file);
    }
  }

  void skip(const Error& error, std::size_t file) {
    // A bad option would fail for every other file too.
    if (error.kind() == ErrorKind::invalid_argument) throw error;
    const std::string& path = recordings_[file].name;
    const std::string name = path == "-" ? "standard input" : path, message = error.what();
    console_.error(message.find(name) == std::string::npos ? name + ": " + message : message);
    ++failures_;
  }

  const Transcriber& loaded_model() {
    const std::scoped_lock lock(mutex_);
    if (fatal_) std::rethrow_exception(fatal_);
    try {
      if (!model_) model_ = load_();
    } catch (...) {
      fatal_ = std::current_exception();
      throw;
    }
    return *model_;
  }

  void report(const Progress& progress) const {
    if (stopped_) reject("another file has stopped the command");
    const std::size_t files = recordings_.size();
    const bool alone = std::min<std::size_t>(next_, files) == finished_ + 1;
    options_.reporter.progress(alone ? progress
                                     : Progress{progress.task, static_cast<double>(finished_),
                                                static_cast<double>(files), "files"});
  }

  /// After a failure, the lines of JSON could not otherwise be matched to the files.
  std::string labelled(std::size_t file, TranscriptFormat format, std::string text) const {
    if (format != TranscriptFormat::json) return text;
    Json whole{{"file", recordings_[file].name}};
    whole.update(Json::parse(text));
    return json_text(whole);
  }

  void save(const Transcriber& model, AudioReader& audio, std::size_t file) {
    TranscribeOptions options = options_;
    options.reporter.on_progress = [this](const Progress& progress) { report(progress); };
    const Transcript transcript = model.transcribe(audio, options);
    for (const auto& [format, path] : recordings_[file].outputs) {
      const std::string text =
          format_transcript(transcript, format, layout_for(arguments_, format));
      write_file(path, labelled(file, format, text));
      console_.note("wrote " + path.string());
    }
  }

  void show(const Transcriber& model, AudioReader& audio, std::size_t file) {
    const TranscriptFormat format = arguments_.formats[0];
    TranscriptWriter writer(format, arguments_.layout);
    TranscribeOptions options = options_;
    options.on_segment = [&](const Segment& segment) { output_.write(file, writer.add(segment)); };
    options.reporter.on_progress = [&](const Progress& progress) {
      report(progress);
      if (progress.unit == "seconds") output_.write(file, writer.advance(progress.done));
    };
    try {
      output_.write(file, labelled(file, format, writer.finish(model.transcribe(audio, options))));
    } catch (const Error&) {
      output_.write(file, writer.advance(std::numeric_limits<double>::infinity()));
      throw;
    }
  }

  const std::vector<Recording>& recordings_;
  LoadTranscriber load_;
  const TranscribeArguments& arguments_;
  TranscribeOptions options_;
  Console& console_;
  OrderedOutput output_;

  std::mutex mutex_;
  std::shared_ptr<Transcriber> model_;
  std::exception_ptr fatal_;
  std::atomic<bool> stopped_ = false;
  std::atomic<std::size_t> next_ = 0, finished_ = 0, failures_ = 0;
};

}  // namespace

std::size_t transcribe_files(const std::vector<Recording>& recordings, const LoadTranscriber& load,
                             std::size_t at_once, const TranscribeOptions& options,
                             const TranscribeArguments& arguments, Console& console) {
  return FileQueue(recordings, load, arguments, options, console)
      .run(std::min(recordings.size(), at_once));
}

}  // namespace warploom::cli
