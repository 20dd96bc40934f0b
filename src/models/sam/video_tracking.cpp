#include "warploom/video_tracking.h"

#include <algorithm>
#include <deque>
#include <map>

#include "base/fail.h"
#include "models/common/ahead.h"
#include "models/sam/prompts.h"
#include "models/sam/rewind.h"

namespace warploom {
namespace {

/// Longer videos are tracked alike, whatever their length.
constexpr std::int64_t short_clip = 32;

/// One run of a tracker over frames, in the order in which they come.
class Pass {
 public:
  /// Frames before the first for which `is_tracked` holds are passed on without objects.
  Pass(const Segmenter& model, std::unique_ptr<Tracker> tracker, std::vector<VideoPrompt> prompts,
       std::function<std::optional<TrackedFrame>()> read,
       std::function<bool(std::int64_t)> is_tracked)
      : tracker_(std::move(tracker)),
        prompts_(std::move(prompts)),
        decoded_(std::move(read)),
        encoded_([this, &model, is_tracked = std::move(is_tracked)]() -> std::optional<Encoded> {
          std::optional<TrackedFrame> frame = decoded_.take();
          if (!frame) return std::nullopt;
          if (!is_tracked(frame->index)) return Encoded{*frame, std::nullopt};
          return Encoded{*frame, model.encode(frame->image)};
        }) {}

  std::optional<TrackedFrame> next() {
    while (std::optional<Encoded> item = encoded_.take()) {
      if (!item->features) return std::move(item->frame);
      waiting_.push_back(item->frame);
      std::optional<TrackedObjects> objects = tracker_->push(*item->features);
      for (const VideoPrompt& each : prompts_) {
        if (each.frame == item->frame.index) objects = tracker_->prompt(each.id, each.prompt);
      }
      if (objects) return earliest_with(std::move(*objects));
    }
    if (waiting_.empty()) return std::nullopt;
    return earliest_with(tracker_->flush().value());
  }

 private:
  struct Encoded {
    TrackedFrame frame;
    std::optional<EncodedImage> features;
  };

  TrackedFrame earliest_with(TrackedObjects objects) {
    TrackedFrame frame = std::move(waiting_.front());
    waiting_.pop_front();
    frame.objects = std::move(objects);
    return frame;
  }

  std::unique_ptr<Tracker> tracker_;
  std::vector<VideoPrompt> prompts_;
  std::deque<TrackedFrame> waiting_;
  Ahead<TrackedFrame> decoded_;
  Ahead<Encoded> encoded_;
};

/// Where each pass starts, and with which prompts.
struct Plan {
  explicit Plan(const TrackOptions& options) {
    using enum TrackDirection;
    const TrackDirection direction = options.direction;
    if (!options.phrases.empty()) {
      last_named = options.phrase_frame;
      (direction == backward ? backward_from : forward_from) = direction == both ? 0 : last_named;
      return;
    }
    for (const VideoPrompt& each : options.prompts) {
      last_named = std::max(last_named, each.frame);
      std::int64_t& start = starts.try_emplace(each.id, each.frame).first->second;
      start = std::min(start, each.frame);
    }
    if (direction == backward) {
      backward_from = last_named;
      backward_prompts = options.prompts;
      return;
    }
    for (const VideoPrompt& each : options.prompts) {
      forward_from = std::min(forward_from.value_or(each.frame), each.frame);
      if (direction == forward || each.frame == 0 || each.frame != starts.at(each.id)) continue;
      backward_from = std::max(backward_from.value_or(0), each.frame);
      backward_prompts.push_back(each);
    }
  }

  std::optional<std::int64_t> forward_from, backward_from;
  std::vector<VideoPrompt> backward_prompts;
  std::map<int, std::int64_t> starts;  ///< Each object's earliest prompt.
  std::int64_t last_named = 0;
};

void check(const TrackOptions& options) {
  if (options.phrases.empty() && options.prompts.empty())
    reject("say what to track, with a phrase, a point, a box or a mask");
  if (!options.phrases.empty() && !options.prompts.empty())
    reject("phrases find their own objects, and cannot join points, boxes or masks");
  std::int64_t earliest = options.phrase_frame;
  for (const VideoPrompt& each : options.prompts) earliest = std::min(earliest, each.frame);
  if (earliest < 0) reject("there is no frame {}: frames count from 0", earliest);
}

}  // namespace

TrackDirection parse_track_direction(std::string_view name) {
  if (name == "both") return TrackDirection::both;
  if (name == "forward") return TrackDirection::forward;
  if (name == "backward") return TrackDirection::backward;
  reject("the direction must be both, forward or backward, not '{}'", name);
}

struct VideoTracking::State {
  State(std::shared_ptr<const Segmenter> segmenter, VideoReader reader, TrackOptions given)
      : model(std::move(segmenter)),
        video(std::move(reader)),
        options(std::move(given)),
        plan(options),
        expected(video.expected_frames()) {
    look_at_start();
    tracker = new_tracker();
  }

  /// Checks the prompts against the first frame, and counts the frames of a short clip.
  void look_at_start() {
    video.seek(0);
    const std::optional<VideoFrame> first = video.read();
    if (!first) fail(ErrorKind::bad_data, "the video has no frames");
    for (const VideoPrompt& each : options.prompts)
      sam::check_video_prompt(each.id, each.prompt, first->image.width(), first->image.height());
    const bool may_be_short = expected <= 2 * short_clip,
               may_lack_one = plan.last_named >= expected;
    if (may_be_short || may_lack_one) {
      const std::int64_t enough = std::max(plan.last_named, short_clip);
      std::int64_t count = 1;
      while (count <= enough && video.read()) ++count;
      if (count <= plan.last_named) sam::reject_frame(plan.last_named, count);
      if (count <= enough) expected = length = count;
    }
    video.seek(0);
  }

  std::unique_ptr<Tracker> new_tracker() const {
    return model->tracker({.phrases = options.phrases,
                           .threshold = options.threshold,
                           .max_objects = options.max_objects,
                           .hold_back = true,
                           .length = length});
  }

  void track_backward(std::int64_t last) {
    sam::ReversedVideo reversed(video, last);
    Pass back(
        *model, std::exchange(tracker, new_tracker()), plan.backward_prompts,
        [&] { return reversed.read(); }, [](std::int64_t) { return true; });
    earlier.emplace();
    while (std::optional<TrackedFrame> frame = back.next()) {
      // The pass forward gives an object in the frame where it starts.
      std::erase_if(frame->objects, [&](const TrackedObject& object) {
        return plan.forward_from && plan.starts.at(object.id) == frame->index;
      });
      earlier->push(sam::pack_objects(frame->objects));
      report("tracking backward", last + 1 - frame->index, last + 1);
    }
  }

  void start() {
    if (plan.backward_from) {
      track_backward(*plan.backward_from);
      video.seek(0);
    }
    const auto read = [this, index = std::int64_t{0}]() mutable -> std::optional<TrackedFrame> {
      std::optional<VideoFrame> frame = video.read();
      if (!frame) return std::nullopt;
      return TrackedFrame{index++, frame->time, std::move(frame->image)};
    };
    pass.emplace(*model, std::move(tracker), options.prompts, read, [this](std::int64_t index) {
      return plan.forward_from && index >= *plan.forward_from;
    });
  }

  std::optional<TrackedFrame> next() {
    if (!pass) start();
    std::optional<TrackedFrame> frame = pass->next();
    if (!frame) {
      if (done <= plan.last_named) sam::reject_frame(plan.last_named, done);
      return frame;
    }
    if (earlier && !earlier->empty()) {
      const TrackedObjects more =
          sam::unpack_objects(earlier->pop(), frame->image.width(), frame->image.height());
      frame->objects.insert(frame->objects.end(), more.begin(), more.end());
      std::ranges::sort(frame->objects, {}, &TrackedObject::id);
    }
    ++done;
    report("tracking", done, expected > 0 ? std::max(expected, done) : 0);
    return frame;
  }

  void report(std::string_view task, std::int64_t frames, std::int64_t total) const {
    options.reporter.progress(
        {task, static_cast<double>(frames), static_cast<double>(total), "frames"});
  }

  std::shared_ptr<const Segmenter> model;
  VideoReader video;
  TrackOptions options;
  Plan plan;
  std::int64_t expected, length = 0, done = 0;
  std::unique_ptr<Tracker> tracker;          ///< For the next pass.
  std::optional<sam::ScratchStack> earlier;  ///< What the pass backward found in each frame.
  std::optional<Pass> pass;
};

VideoTracking::VideoTracking(std::shared_ptr<const Segmenter> model, VideoReader video,
                             TrackOptions options) {
  if (!model) reject("tracking needs a model");
  check(options);
  state_ = std::make_unique<State>(std::move(model), std::move(video), std::move(options));
}

VideoTracking::VideoTracking(VideoTracking&&) noexcept = default;
VideoTracking& VideoTracking::operator=(VideoTracking&&) noexcept = default;
VideoTracking::~VideoTracking() = default;

std::optional<TrackedFrame> VideoTracking::next() {
  // The state ends with an error, and with the last frame.
  std::unique_ptr<State> state = std::move(state_);
  std::optional<TrackedFrame> frame = state ? state->next() : std::nullopt;
  if (frame) state_ = std::move(state);
  return frame;
}

}  // namespace warploom
