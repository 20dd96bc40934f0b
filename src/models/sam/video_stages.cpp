#include "models/sam/video_stages.h"

#include "models/sam/canvas.h"
#include "models/sam/model.h"

namespace warploom::sam {
namespace {

/// Fills the mask of an object that is out of view.
constexpr double absent_logit = -1024;

Tensor logits_input(std::int64_t side) {
  return input("logits", DType::f32, {"rows", 1, side, side});
}

Graph prediction(const Tensor& masks, const Tensor& pointer, const Tensor& presence) {
  return Graph().output("masks", masks).output("pointer", pointer).output("presence", presence);
}

}  // namespace

VideoStages::VideoStages(const Model& model, MemoryNetwork network)
    : network(std::move(network)),
      follow(std::bind_front(&VideoStages::follow_graph, this), model.device,
             model.compile_options),
      start(std::bind_front(&VideoStages::start_graph, this), model.device, model.compile_options),
      adopt(std::bind_front(&VideoStages::adopt_graph, this), model.device, model.compile_options),
      remember(std::bind_front(&VideoStages::remember_graph, this), model.device,
               model.compile_options),
      draw(std::bind_front(&VideoStages::draw_graph, this), model.device, model.compile_options),
      model_(model) {}

Dims VideoStages::bank_shape(const Dim& slots) const {
  return {slots, 1, network.cells(), network.config.channels};
}

TensorType VideoStages::bank_type(std::int64_t slots) const {
  return {DType::bf16, {slots, 1, network.cells(), network.config.channels}};
}

Graph VideoStages::predict(const Pyramid& levels, const Clicks& clicks, bool multimask) const {
  Selection found = network.head.select(levels, clicks, multimask);
  if (multimask) found = best_of(found);
  const Tensor in_view = reshape(found.object_logit > 0, {found.masks.dim(0), 1, 1, 1});
  return prediction(where(in_view, found.masks, absent_logit), network.pointer_of(found),
                    found.object_logit);
}

Graph VideoStages::follow_graph(bool has_clicks, bool multimask) const {
  const Dim rows = has_clicks ? Dim(1) : Dim("rows"), frames = "frames", slots = "slots";
  const std::int64_t n = network.max_pointers();
  const Tensor bank = reshape(input("bank", DType::bf16, bank_shape(slots)),
                              {slots, network.cells(), network.config.channels});
  const Recollection past{
      .memories = cast(gather(bank, input("places", DType::i32, {rows, frames})), DType::f32),
      .ages = input("ages", DType::i32, {rows, frames}),
      .memory_counts = input("memory_counts", DType::i32, {rows}),
      .pointers = input("pointers", DType::f32, {rows, n, network.config.width}),
      .distances = input("distances", DType::f32, {rows, n}),
      .pointer_counts = input("pointer_counts", DType::i32, {rows})};
  Pyramid levels = model_.head_inputs();
  levels[2] = network.attend(levels[2], past);
  Graph graph = predict(levels, has_clicks ? Model::click_inputs() : no_clicks(rows), multimask);
  return graph.declare(past.distances);
}

Graph VideoStages::start_graph(bool multimask) const {
  return predict(network.head.without_memory(model_.head_inputs()), Model::click_inputs(),
                 multimask);
}

// The mask decoder runs only for the pointer.
Graph VideoStages::adopt_graph(std::int64_t side) const {
  const Tensor logits = logits_input(side), large = stretched(logits, model_.image_side);
  const Tensor in_view = max(logits, {2, 3}) > 0;
  Clicks clicks = no_clicks(logits.dim(0));
  clicks.mask = network.mask_prompt((large + 10) / 20);
  const Selection found = best_of(network.head.select(model_.head_inputs(), clicks, true));
  return prediction(stretched(large, network.head.mask_side()),
                    network.unless_absent(in_view, network.pointer_of(found)),
                    where(in_view, full({}, 10), -10));
}

Graph VideoStages::remember_graph(std::int64_t side, MaskUse use) const {
  const Dim rows = "rows";
  Tensor logits = logits_input(side);
  if (use != settled_mask) logits = stretched(logits, model_.image_side);
  logits = stretched(logits, 16 * network.head.side);
  const Tensor masks = use == hard_mask ? cast(logits > 0, DType::f32) : sigmoid(logits);
  const Tensor in_view = input("in_view", DType::i32, {rows, 1});
  const Tensor memories = network.encode(model_.head_inputs()[2], masks, in_view > 0);
  return Graph().declare(in_view).update(cache_write(
      state("bank", DType::bf16, bank_shape("slots")), cast(unsqueeze(memories, 1), DType::bf16),
      full({rows}, 0, DType::i32), input("places", DType::i32, {rows})));
}

Graph VideoStages::draw_graph() const {
  const std::int64_t side = network.head.mask_side();
  return threshold_on_canvas(reshape(logits_input(side), {"rows", side, side}), 0);
}

}  // namespace warploom::sam
