#include <chrono>
#include <condition_variable>
#include <limits>
#include <memory>
#include <mutex>
#include <nlohmann/json.hpp>
#include <thread>

#include "base/interrupt.h"
#include "cli/transcribe.h"
#include "media/script.h"

namespace warploom::cli {
namespace {

/// Keeps reading while the model works, as a recorder drops sound when its pipe is full.
class Inbox {
 public:
  /// The thread is never joined, as it may be waiting on a pipe when the command fails.
  static std::shared_ptr<Inbox> start(AudioReader audio) {
    auto inbox = std::make_shared<Inbox>();
    std::thread([inbox, audio = std::move(audio)]() mutable { inbox->fill(audio); }).detach();
    return inbox;
  }

  /// Waits for samples, and gives all that there are; none at the end. Ctrl-C ends the wait.
  std::vector<float> take() {
    std::unique_lock lock(mutex_);
    // A signal handler may not notify.
    while (!ended_ && samples_.empty() && !Interrupt::pressed()) {
      changed_.wait_for(lock, std::chrono::milliseconds(100));
    }
    if (samples_.empty() && error_) std::rethrow_exception(error_);
    changed_.notify_all();
    return std::exchange(samples_, {});
  }

 private:
  static constexpr std::size_t most_samples = std::size_t{60} * Transcriber::sample_rate;

  void fill(AudioReader& audio) {
    std::exception_ptr error;
    try {
      std::vector<float> block(Transcriber::sample_rate / 10);
      while (const std::size_t count = audio.read(block)) {
        std::unique_lock lock(mutex_);
        changed_.wait(lock, [&] { return samples_.size() < most_samples; });
        samples_.insert(samples_.end(), block.data(), block.data() + count);
        changed_.notify_all();
      }
    } catch (...) {
      error = std::current_exception();
    }
    const std::scoped_lock lock(mutex_);
    error_ = error;
    ended_ = true;
    changed_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<float> samples_;
  std::exception_ptr error_;
  bool ended_ = false;
};

/// A line of JSON: the segment as a transcript has it, with a "type".
std::string format_event(std::string_view type, const Segment& segment) {
  using nlohmann::ordered_json;
  const std::string whole = format_transcript({.segments = {segment}}, TranscriptFormat::json);
  ordered_json event{{"type", type}};
  event.update(ordered_json::parse(whole).at("segments").at(0));
  return event.dump() + "\n";
}

/// A status that wraps could not be erased.
std::string last_columns(std::string_view bytes) {
  const std::u32string text = media::to_characters(media::one_line(bytes));
  std::size_t begin = text.size();
  for (int columns = 0; begin > 0 && columns < 76;) columns += media::columns_of(text[--begin]);
  return media::to_utf8(text.substr(begin));
}

}  // namespace

void transcribe_live(const Transcriber& model, AudioReader audio, TranscribeOptions options,
                     const TranscribeArguments& arguments, Console& console) {
  const TranscriptFormat format = arguments.formats[0];
  const bool as_events = format == TranscriptFormat::json;
  TranscriptWriter writer(format, arguments.layout);
  LiveOptions live = arguments.live_options;
  options.reporter.on_progress = {};
  options.on_segment = [&](const Segment& segment) {
    console.result(as_events ? format_event("final", segment) : writer.add(segment));
  };
  if (as_events) {
    live.on_partial = [&](const Segment& guess) { console.result(format_event("partial", guess)); };
  } else if (console.shows_status()) {
    live.on_partial = [&](const Segment& guess) { console.status(last_columns(guess.text)); };
  }

  double remaining = options.end;
  const auto stream = model.open_stream(std::move(options), std::move(live));
  // Ctrl-C is how a recording ends, so what has arrived is still transcribed.
  const Interrupt interrupt;
  const std::shared_ptr<Inbox> inbox = Inbox::start(std::move(audio));
  for (bool is_last = false; !is_last && remaining > 0;) {
    is_last = Interrupt::pressed();
    const std::vector<float> samples = inbox->take();
    if (samples.empty()) break;
    stream->push(samples);
    // A live subtitle cannot wait for the rest of its sentence.
    const std::string cues = writer.advance(std::numeric_limits<double>::infinity());
    if (!cues.empty()) console.result(cues);
    remaining -= static_cast<double>(samples.size()) / Transcriber::sample_rate;
  }
  const Transcript transcript = stream->finish();
  if (!as_events) console.result(writer.finish(transcript));
}

}  // namespace warploom::cli
