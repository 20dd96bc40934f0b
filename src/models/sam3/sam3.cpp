#include "warploom/sam3.h"

#include "models/sam3/model.h"

namespace warploom {

struct Sam3::State {
  std::shared_ptr<const sam3::Model> model;
};

struct Sam3::EncodedImage::State {
  warploom::EncodedImage image;
};

int Sam3::EncodedImage::width() const { return state_->image.width; }
int Sam3::EncodedImage::height() const { return state_->image.height; }

Sam3::Sam3(const Checkpoint& checkpoint, const Device& device, const Sam3Options& options)
    : state_(std::make_shared<State>(
          State{std::make_shared<sam3::Model>(checkpoint, device, options.precision)})) {}

Sam3::EncodedImage Sam3::encode(const Image& image) const {
  return EncodedImage(
      std::make_shared<EncodedImage::State>(EncodedImage::State{state_->model->encode(image)}));
}

std::vector<SegmentedObject> Sam3::detect(const EncodedImage& image,
                                          const std::vector<ConceptPrompt>& prompts,
                                          const DetectOptions& options) const {
  return state_->model->detect(image.state_->image, prompts, options);
}

std::vector<SegmentedObject> Sam3::select(const EncodedImage& image, const ObjectPrompt& prompt,
                                          const SelectOptions& options) const {
  return state_->model->select(image.state_->image, prompt, options);
}

bool Sam3::can_select() const {
  return state_->model->stages().network().scopes().tracker.has_value();
}

}  // namespace warploom
