// An image is stretched to a square, whose patches are averaged down to a fixed number of tokens.

#include <cmath>

#include "base/fail.h"
#include "models/decoder/vision/blocks.h"
#include "models/decoder/vision/siglip.h"

namespace warploom::decoder {
namespace {

class Gemma3Vision final : public ImageEncoder {
 public:
  Gemma3Vision(const VisionSource& source, const VisionTarget& target)
      : tower_(source.config.object("vision_config"), {768, 12, 16}),
        preprocessor_(source.preprocessing,
                      R"({"resample": 2, "image_mean": [0.5], "image_std": [0.5]})"),
        across_(std::llround(std::sqrt(read_size(source.config, "mm_tokens_per_image", 256)))),
        // Some GGUF files end their vocabulary before the usual token.
        placeholder_(target.tokenizer.find("<image_soft_token>") ? "<image_soft_token>" : "<pad>"),
        function_([graph = graph_of(source, target.text.width)] { return graph; }, target.device,
                  target.options) {
    const Config& settings = source.preprocessing;
    refuse_if(settings.boolean("do_pan_and_scan", false), settings, "do_pan_and_scan");
  }

  std::string_view mark() const override { return "<start_of_image>"; }
  std::string_view placeholder() const override { return placeholder_; }

  std::string spell(const Image& /*image*/) const override {
    return fmt::format("\n\n{}{}<end_of_image>\n\n", mark(), placeholders(across_ * across_));
  }

  std::optional<Array> encode(const Image& image, const std::function<bool()>& cancelled) override {
    if (cancelled && cancelled()) return std::nullopt;
    const auto side = static_cast<int>(tower_.image_size);
    return function_()({{"pixels", preprocessor_.resized(image, {side, side}).array()}})
        .at("features");
  }

 private:
  Graph graph_of(const VisionSource& source, std::int64_t text_width) const {
    if (tower_.patches_across() % across_ != 0) {
      fail(ErrorKind::bad_data, "{}: the {} patches across an image cannot become {} tokens",
           source.config.origin(), tower_.patches_across(), across_);
    }
    const Tensor bytes = input("pixels", DType::u8, {tower_.image_size, tower_.image_size, 3});
    const Tensor patches = tower_(source.weights, preprocessor_.normalised(bytes));
    const std::int64_t pooled = tower_.patches_across() / across_;
    const Tensor tokens = reshape(
        mean(reshape(patches, {across_, pooled, across_, pooled, -1}), {1, 3}), {-1, tower_.width});
    const Weights w = vision_scope(source.weights, "mm_soft_emb_norm.weight");
    const Tensor gain =
        w.tensor("mm_soft_emb_norm.weight", {tower_.width}) + (source.is_converted ? 0 : 1);
    const Tensor features =
        matmul(rms_norm(tokens, gain, tower_.epsilon),
               w.tensor("mm_input_projection_weight", {tower_.width, text_width}));
    // The language model scales all embeddings, and these are to arrive as they are.
    return Graph().output("features", features / std::sqrt(text_width));
  }

  Siglip tower_;
  Preprocessor preprocessor_;
  std::int64_t across_;  ///< The tokens across an image.
  std::string_view placeholder_;
  Functions<> function_;
};

}  // namespace

const VisionType gemma3_vision{"gemma3", open_encoder<Gemma3Vision>};

}  // namespace warploom::decoder
