#pragma once

#include "models/sam/model.h"
#include "models/sam3/stages.h"
#include "warploom/tokenizer.h"

namespace warploom::sam3 {

/// A ConceptPrompt with its text as tokens.
struct Concept {
  std::string label;
  std::vector<std::int32_t> ids;
  std::vector<ExampleBox> examples;
};

/// An instance of a phrase in a frame of video.
struct Detection {
  std::size_t phrase = 0;
  float score = 0;
  std::vector<float> logits;
};

/// Adds the detector to what SAM 2 has.
class Model final : public sam::Model {
 public:
  Model(const Checkpoint& checkpoint, const Device& device, Precision precision);

  /// It has no tokenizer, and so takes only Concepts.
  Model(const Network& network, const Device& device, Precision precision);

  const Stages& stages() const { return stages_; }
  const Head& head() const override { return stages_.network().tracker(); }
  void prepare_for_head(Runner& runner, Features& features) const override;

  Concept tokenize(const ConceptPrompt& prompt) const;

  std::vector<SegmentedObject> detect(const EncodedImage& image,
                                      const std::vector<ConceptPrompt>& prompts,
                                      const DetectOptions& options) const override;
  std::vector<SegmentedObject> detect(Runner& runner, Features& features,
                                      std::span<const Concept> prompts,
                                      const DetectOptions& options) const;

  /// In the order of the phrases and then of the queries. `are_known` says that the runner's last
  /// phrases were the same.
  std::vector<Detection> detect_logits(Runner& runner, Features& features,
                                       std::span<const Concept> phrases, bool are_known,
                                       const DetectOptions& options) const;

  std::unique_ptr<Tracker> tracker_on(std::shared_ptr<Runner> runner,
                                      const TrackerOptions& options) const override;

 private:
  Graph trunk(const Tensor& pixels) const override { return stages_.trunk(pixels); }
  Tokenizer tokenizer() const;

  Array find(Runner& runner, Features& features, std::span<const Concept> prompts,
             bool are_known) const;

  /// Sets up the "masks" stage for each chunk of the queries, and calls `take` with its size.
  void for_masks_of(Runner& runner, Features& features, std::int64_t prompts, std::int32_t row,
                    std::span<const std::int32_t> queries, bool on_canvas,
                    const std::function<void(Context&, std::size_t)>& take) const;

  Stages stages_;
  std::optional<Checkpoint> checkpoint_;
  mutable Functions<> neck_, tracker_neck_, phrases_, pixels_;
  mutable Functions<bool> detect_, masks_;
  mutable std::mutex tokenizer_mutex_;
  mutable std::optional<Tokenizer> tokenizer_;
};

}  // namespace warploom::sam3
