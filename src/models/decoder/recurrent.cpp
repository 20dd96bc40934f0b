#include "models/decoder/recurrent.h"

#include "base/fail.h"

namespace warploom::decoder {

void ScanSizes::check(const Config& config) const {
  if (heads % groups != 0) {
    fail(ErrorKind::bad_data, "{}: the {} groups of a recurrent layer must divide its {} heads",
         config.origin(), groups, heads);
  }
}

Tensor time_step(const Tensor& x) {
  const Tensor u = exp(-abs(x));
  const Tensor series = u * (1 - u * (0.5 - u * (1.0 / 3 - u * 0.25)));
  return relu(x) + where(u < 0.04, series, log(1 + u));
}

Tensor in_heads(const Tensor& x, std::int64_t heads) {
  return reshape(x, {x.dim(0), x.dim(1), heads, -1});
}

Tensor without_heads(const Tensor& x) { return reshape(x, {x.dim(0), x.dim(1), -1}); }

LayerStates::LayerStates(const Layer& layer, const ScanSizes& sizes)
    : flow_(layer.flow), rows_(layer.rows), kept_(sizes.conv_taps - 1) {
  if (!rows_.slots) return;
  if (kept_ > 0) {
    recent_ = flow_.state(layer.cache_name() + ".conv", DType::f32,
                          {rows_.slot_count, 1, kept_, sizes.conv_channels()});
  }
  matrices_ = flow_.state(layer.cache_name() + ".state", DType::f32,
                          {rows_.slot_count, sizes.heads, sizes.key_width, sizes.value_width});
}

Tensor LayerStates::masked(const Tensor& x) const {
  return rows_.mask ? where(unsqueeze(rows_.mask, -1), x, 0) : x;
}

std::vector<Tensor> LayerStates::with_history(const Tensor& x) {
  if (recent_ && rows_.starts) return with_ragged_history(x);
  const Dim &batch = x.dim(0), &tokens = x.dim(1);
  const Tensor all = recent_ ? concat({earlier(), x}, 1) : pad(x, 1, kept_, 0);
  if (recent_) {
    keep_tokens(
        rows_.counts
            ? take_along(all, reshape(rows_.counts, {batch, 1, 1}) + unsqueeze(arange(kept_), 1), 1)
            : slice(all, 1, tokens, tokens + kept_));
  }
  std::vector<Tensor> taps;
  for (std::int64_t tap = 0; tap <= kept_; ++tap) taps.push_back(slice(all, 1, tap, tap + tokens));
  return taps;
}

ScanOptions LayerStates::scan_options() const {
  return {matrices_, rows_.counts, rows_.slots, rows_.resume, rows_.starts};
}

Tensor LayerStates::keep(const ScanResult& result) {
  if (matrices_) flow_.update(result.state);
  return result.output;
}

Tensor LayerStates::earlier() const {
  const Dim& rows = rows_.slots.dim(0);
  return where(reshape(rows_.resume, {rows, 1, 1}),
               reshape(gather(recent_, rows_.slots), {rows, kept_, -1}), 0);
}

void LayerStates::keep_tokens(const Tensor& last) {
  flow_.update(
      cache_write(recent_, unsqueeze(last, 1), full({last.dim(0)}, 0, DType::i32), rows_.slots));
}

std::vector<Tensor> LayerStates::with_ragged_history(const Tensor& x) {
  const Dim &rows = rows_.slots.dim(0), &tokens = x.dim(1);
  const Tensor all = concat({reshape(earlier(), {-1, x.dim(2)}), reshape(x, {tokens, -1})}, 0);
  // `place` counts through a row's earlier tokens, and then through its new ones.
  const auto token_at = [&](const Tensor& row, const Tensor& start, const Tensor& place) {
    return gather(all, place + where(place < kept_, row * kept_, start + (rows - 1) * kept_));
  };
  keep_tokens(token_at(unsqueeze(arange(rows), 1), unsqueeze(rows_.starts, 1),
                       unsqueeze(rows_.counts, 1) + arange(kept_)));
  const Tensor starts = gather(rows_.starts, rows_.rows);
  std::vector<Tensor> taps(kept_ + 1, x);
  for (std::int64_t tap = 0; tap < kept_; ++tap) {
    taps[tap] = unsqueeze(token_at(rows_.rows, starts, arange(tokens) - starts + tap), 0);
  }
  return taps;
}

CausalConv::CausalConv(const Blocks& blocks, const ScanSizes& sizes, bool needs_bias)
    : activation(activation_named(blocks.c.activation)) {
  const std::int64_t channels = sizes.conv_channels();
  const Weights& w = blocks.weights;
  // GGUF files leave out the axis of size 1.
  const bool is_matrix = w.contains("weight") && w.type("weight").shape.size() == 2;
  const Tensor weight = w.tensor(
      "weight", is_matrix ? Shape{channels, sizes.conv_taps} : Shape{channels, 1, sizes.conv_taps});
  if (needs_bias || w.contains("bias")) bias = w.tensor("bias", {channels});
  // Stacked, the taps are laid out at load with their channels side by side.
  std::vector<Tensor> rows(sizes.conv_taps);
  for (std::int64_t tap = 0; tap < sizes.conv_taps; ++tap) {
    rows[tap] = reshape(slice(weight, -1, tap, tap + 1), {1, -1});
  }
  taps = concat(rows, 0);
}

Tensor CausalConv::operator()(const std::vector<Tensor>& x, std::int64_t first,
                              std::int64_t count) const {
  const auto part = [&](const Tensor& all) { return slice(all, -1, first, first + count); };
  Tensor total = bias ? part(bias) : Tensor();
  for (std::int64_t tap = 0; tap < taps.size(0); ++tap) {
    const Tensor term = part(x[tap]) * part(slice(taps, 0, tap, tap + 1));
    total = total ? total + term : term;
  }
  return activation(total);
}

}  // namespace warploom::decoder
