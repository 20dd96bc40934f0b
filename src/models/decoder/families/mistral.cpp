#include "base/fail.h"
#include "models/decoder/experts.h"
#include "models/decoder/families/families.h"

namespace warploom::decoder {
namespace {

bool always(std::int64_t /*layer*/) { return true; }

class Mistral final : public Family {
 public:
  Mistral(const Config& config, DecoderConfig& c) {
    read_sizes(config, {32000, 4096, 14336, 32, 32, 8, 0, 131072}, c);
    read_one_rope(config, c);
    assign_windows(config, c, read_window(config, 4096), always);
  }
};

class Mixtral final : public Family {
 public:
  Mixtral(const Config& config, DecoderConfig& c)
      : experts_(Experts{8, 2, 14336}.read(config, {.hidden = "intermediate_size"}, c)) {
    read_sizes(config, {32000, 4096, 14336, 32, 32, 8, 0, 131072, 1e-5}, c);
    read_one_rope(config, c, 1e6);
    assign_windows(config, c, read_window(config, 0), always);
  }

 private:
  Tensor mlp(const Blocks& layer, std::int64_t /*index*/, const Tensor& h) const override {
    const bool is_as_published = layer.weights.contains("block_sparse_moe.gate.weight");
    const Blocks own = layer / (is_as_published ? "block_sparse_moe" : "mlp");
    return experts_(own / "experts", h, experts_.likeliest(own.linear("gate", h, experts_.count)));
  }

  Experts experts_;
};

/// Its queries grow with the position, in steps of the length that it was first trained on.
class Ministral3 final : public Family {
 public:
  Ministral3(const Config& config, DecoderConfig& c) {
    read_sizes(config, {131072, 4096, 14336, 34, 32, 8, 128, 262144, 1e-5}, c);
    const Config rope = rope_settings(config);
    if (rope.keys().empty())
      fail(ErrorKind::bad_data, "{} lacks 'rope_parameters'", config.origin());
    read_one_rope(config, c);
    assign_windows(config, c, read_window(config, 0), always);
    growth_ = rope.number("llama_4_scaling_beta", 0);
    step_ = read_size(rope, "original_max_position_embeddings", c.positions);
  }

 private:
  void place(const Layer& layer, Tensor& queries, Tensor& keys) const override {
    Family::place(layer, queries, keys);
    if (growth_ == 0) return;
    const Tensor steps = floor(cast(layer.positions, DType::f32) / static_cast<double>(step_));
    queries = queries * unsqueeze(unsqueeze(1 + growth_ * log(1 + steps), 1), -1);
  }

  double growth_;
  std::int64_t step_;
};

}  // namespace

const FamilyType mistral{"mistral", read_as<Mistral>};
const FamilyType mixtral{"mixtral", read_as<Mixtral>};
const FamilyType ministral{"ministral", read_as<Mistral>};
const FamilyType ministral3{"ministral3", read_as<Ministral3>};

}  // namespace warploom::decoder
