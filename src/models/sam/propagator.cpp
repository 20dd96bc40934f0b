#include "models/sam/propagator.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"

namespace warploom::sam {
namespace {

using Ints = std::vector<std::int32_t>;
using Floats = std::vector<float>;

/// Bounds the scratch memory. More objects take several runs: full batches, and one of the rest.
constexpr std::size_t max_batch = 16, kept_sizes = 2;

template <typename Work>
void in_batches(std::size_t count, const Work& work) {
  for (std::size_t first = 0; first < count; first += max_batch)
    work(first, std::min(max_batch, count - first));
}

std::int64_t side_of(std::span<const float> square) {
  return std::llround(std::sqrt(static_cast<double>(square.size())));
}

}  // namespace

Propagator::Propagator(std::shared_ptr<const Model> model, std::shared_ptr<Runner> runner,
                       std::int64_t length, std::int64_t anchors)
    : model_(std::move(model)),
      runner_(std::move(runner)),
      stages_(model_->video()),
      config_(stages_.network.config),
      reach_(length > 0 ? std::min(length, config_.pointers) : config_.pointers),
      usual_frames_(config_.recent + anchors + 1) {}

void Propagator::check_frame(const EncodedImage& frame) const {
  const Features& next = model_->features_of(frame);
  if (now_ < 0 || (next.width == frame_.width && next.height == frame_.height)) return;
  reject("this frame has {}x{} pixels, and those before it have {}x{}", next.width, next.height,
         frame_.width, frame_.height);
}

void Propagator::advance(const EncodedImage& frame) {
  frame_ = frame;
  ++now_;
}

Context& Propagator::recall(std::span<Masklet* const> objects, NamedSizes sizes, bool multimask) {
  const std::int64_t rows = std::ssize(objects), n = stages_.network.max_pointers();
  std::vector<std::vector<History::Memory>> memories;
  std::int64_t frames = usual_frames_;
  for (const Masklet* object : objects) {
    memories.push_back(object->history.memories(config_, now_));
    frames = std::max(frames, std::ssize(memories.back()) + 1);
  }
  Ints places(rows * frames), ages(rows * frames), memory_counts(rows), pointer_counts(rows);
  Floats pointers(rows * n * config_.width), distances(rows * n);
  for (std::int64_t row = 0; row < rows; ++row) {
    for (const auto& [slot, age] : memories[row]) {
      const std::int64_t at = row * frames + memory_counts[row]++;
      places[at] = slot;
      ages[at] = age;
    }
    for (const PastFrame* past : objects[row]->history.pointers(now_, reach_, n)) {
      const std::int64_t at = row * n + pointer_counts[row]++;
      std::ranges::copy(past->pointer, &pointers[at * config_.width]);
      distances[at] = static_cast<float>(now_ - past->frame) /
                      static_cast<float>(std::max<std::int64_t>(reach_ - 1, 1));
    }
  }
  const bool has_clicks = sizes.contains("points");
  sizes.insert({{"frames", frames}, {"slots", slots_}});
  Context& context =
      runner_->planned("follow", stages_.follow, sizes, kept_sizes, frame(), has_clicks, multimask);
  context.bind("bank", bank_);
  context.set<std::int32_t>("places", places);
  context.set<std::int32_t>("ages", ages);
  context.set<std::int32_t>("memory_counts", memory_counts);
  context.set<float>("pointers", pointers);
  context.set<float>("distances", distances);
  context.set<std::int32_t>("pointer_counts", pointer_counts);
  return context;
}

void Propagator::predict(Context& context, std::span<Masklet* const> objects) {
  model_->prepare_for_head(*runner_, frame());
  context.run();
  const Array presence = context.read("presence"), pointers = context.read("pointer");
  check_scores(presence);
  const std::int64_t side = stages_.network.head.mask_side(), pixels = side * side;
  staging_.resize(objects.size() * pixels);
  context.read<float>("masks", staging_);
  for (std::size_t row = 0; row < objects.size(); ++row) {
    const auto pointer = pointers.values<float>().subspan(row * config_.width, config_.width);
    const auto logits = std::span(staging_).subspan(row * pixels, pixels);
    objects[row]->presence = presence.values<float>()[row];
    objects[row]->pointer.assign(pointer.begin(), pointer.end());
    objects[row]->logits.assign(logits.begin(), logits.end());
  }
}

void Propagator::follow(std::span<Masklet* const> objects) {
  const bool multimask = config_.ambiguous_while_tracking && config_.fewest_ambiguous <= 0 &&
                         config_.most_ambiguous >= 0;
  in_batches(objects.size(), [&](std::size_t first, std::size_t count) {
    const auto batch = objects.subspan(first, count);
    predict(recall(batch, {{"rows", std::ssize(batch)}}, multimask), batch);
  });
}

void Propagator::click(Masklet& object, const ObjectPrompt& prompt) {
  const PointList points(prompt, frame_.width, frame_.height, model_->head().config.image_size);
  const bool is_new = object.history.empty();
  const std::int64_t given = points.count - 1;
  const bool multimask = (is_new || config_.ambiguous_while_tracking) &&
                         given >= config_.fewest_ambiguous && given <= config_.most_ambiguous;
  const std::array batch{&object};
  const NamedSizes sizes{{"points", points.capacity()}};
  Context& context = is_new ? runner_->compiled("start", stages_.start, sizes, frame(), multimask)
                            : recall(batch, sizes, multimask);
  points.set(context);
  predict(context, batch);
}

void Propagator::set_logits(Context& context, std::span<const std::span<const float>> logits) {
  staging_.clear();
  for (const std::span<const float> row : logits)
    staging_.insert(staging_.end(), row.begin(), row.end());
  context.set<float>("logits", staging_);
}

void Propagator::adopt(std::span<Masklet* const> objects,
                       std::span<const std::span<const float>> logits) {
  in_batches(objects.size(), [&](std::size_t first, std::size_t count) {
    const auto batch = objects.subspan(first, count);
    Context& context = runner_->planned("adopt", stages_.adopt, {{"rows", std::ssize(batch)}}, 1,
                                        frame(), side_of(logits[first]));
    set_logits(context, logits.subspan(first, count));
    predict(context, batch);
  });
}

/// A new size of bank costs memory plans, so it grows to what these objects will need in the end.
void Propagator::reserve_slots(std::size_t count) {
  if (free_slots_.size() >= count) return;
  const auto wanted = static_cast<std::int64_t>(count);
  const std::int64_t slots = std::max(wanted * usual_frames_, slots_ + slots_ / 2 + wanted);
  const TensorType type = stages_.bank_type(slots);
  Array contents(type.dtype, type.shape);
  if (bank_) std::ranges::copy(bank_.read().bytes(), contents.mutable_bytes().begin());
  bank_ = Buffer(model_->device, contents);
  for (; slots_ < slots; ++slots_) free_slots_.push_back(static_cast<std::int32_t>(slots_));
}

void Propagator::remember(std::vector<Lesson> lessons) {
  for (const Lesson& lesson : lessons)
    lesson.object->history.forget(config_, now_ + 1, stages_.network.max_pointers(), free_slots_);
  reserve_slots(lessons.size());
  const auto form_of = [](const Lesson& lesson) {
    return std::pair(lesson.logits.size(), lesson.use);
  };
  std::ranges::stable_sort(lessons, {}, form_of);
  for (std::span<const Lesson> rest = lessons; !rest.empty();) {
    const std::size_t alike = std::ranges::count(rest, form_of(rest[0]), form_of);
    const std::size_t count = std::min(alike, max_batch);
    remember_batch(rest.first(count));
    rest = rest.subspan(count);
  }
}

void Propagator::remember_batch(std::span<const Lesson> lessons) {
  model_->prepare_for_head(*runner_, frame());
  Context& context = runner_->planned(
      "remember", stages_.remember, {{"rows", std::ssize(lessons)}, {"slots", slots_}}, kept_sizes,
      frame(), side_of(lessons[0].logits), lessons[0].use);
  const Ints places(free_slots_.end() - std::ssize(lessons), free_slots_.end());
  std::vector<std::span<const float>> logits;
  Ints in_view;
  for (const Lesson& lesson : lessons) {
    logits.push_back(lesson.logits);
    in_view.push_back(lesson.in_view ? 1 : 0);
  }
  context.bind("bank", bank_);
  set_logits(context, logits);
  context.set<std::int32_t>("in_view", in_view);
  context.set<std::int32_t>("places", places);
  context.run();
  free_slots_.resize(free_slots_.size() - lessons.size());
  for (std::size_t i = 0; i < lessons.size(); ++i) {
    Masklet& object = *lessons[i].object;
    object.history.add({now_, lessons[i].is_anchor, places[i], object.pointer});
  }
}

std::vector<Array> Propagator::draw(std::span<const std::span<const float>> logits) {
  std::vector<Array> masks;
  in_batches(logits.size(), [&](std::size_t first, std::size_t count) {
    NamedSizes sizes = canvas_for(frame());
    sizes["rows"] = static_cast<std::int64_t>(count);
    Context& context = runner_->planned("draw", stages_.draw, sizes, kept_sizes, frame());
    set_logits(context, logits.subspan(first, count));
    const std::vector<Array> more = runner_->run_canvas(context, frame(), count);
    masks.insert(masks.end(), more.begin(), more.end());
  });
  return masks;
}

}  // namespace warploom::sam
