#include "models/decoder/vision/chat_images.h"

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "ir/array_part.h"
#include "models/decoder/gguf.h"
#include "models/decoder/vision/mmproj.h"

namespace warploom::decoder {
namespace {

constexpr std::size_t most_kept = 16, most_kept_bytes = std::size_t{1} << 30;

Digest digest_of(const Image& image) {
  const Digest pixels = warploom::digest_of(image.array().bytes());
  const std::array<std::uint64_t, 4> all{pixels[0], pixels[1],
                                         static_cast<std::uint64_t>(image.width()),
                                         static_cast<std::uint64_t>(image.height())};
  return warploom::digest_of(std::as_bytes(std::span(all)));
}

Config read_preprocessing(const Checkpoint& checkpoint) {
  const std::optional<Config> both = checkpoint.optional_config("processor_config.json");
  return both && both->contains("image_processor") ? both->object("image_processor")
                                                   : checkpoint.config("preprocessor_config.json");
}

VisionSource read_source(const Checkpoint& checkpoint, const DecoderConfig& text) {
  const std::optional<Config> metadata = checkpoint.gguf();
  if (metadata && metadata->string("general.architecture", "") == "clip")
    return read_mmproj(checkpoint, text.width);
  const VisionType* type =
      is_llama_cpp_file(checkpoint) ? nullptr : DecoderConfig(checkpoint.config()).vision;
  if (type == nullptr)
    reject("{} is no mmproj file, and has no image encoder that Warploom runs", checkpoint.name());
  return {type, checkpoint.config(), read_preprocessing(checkpoint), checkpoint.weights()};
}

std::unique_ptr<ImageEncoder> open_from(const Checkpoint& checkpoint, const VisionTarget& target) {
  const VisionSource source = read_source(checkpoint, target.text);
  if (!target.text.model_type.starts_with(source.type->text_family)) {
    reject("{} has the image encoder of another family than {}; name the model's own mmproj file",
           checkpoint.name(), target.text.model_type);
  }
  std::unique_ptr<ImageEncoder> encoder = source.type->open(source, target);
  if (!target.tokenizer.find(encoder->placeholder())) {
    reject("the image encoder in {} needs the token {}, which the model's tokenizer lacks",
           checkpoint.name(), encoder->placeholder());
  }
  return encoder;
}

}  // namespace

ChatImages::ChatImages(Checkpoint model, const DecoderConfig& config, const Tokenizer& tokenizer,
                       const Device& device, const DecoderOptions& options)
    : model_(std::move(model)),
      target_{config, tokenizer, device, CompileOptions::profile("prefill", options.precision)} {
  target_.options.half_type = DType::bf16;
  if (options.mmproj) encoder_ = open_from(*options.mmproj, target_);
}

ImageEncoder& ChatImages::encoder() {
  const std::scoped_lock lock(mutex_);
  if (encoder_) return *encoder_;
  const std::optional<Checkpoint> source =
      target_.text.vision != nullptr ? model_ : model_.mmproj();
  if (!source) {
    fail(ErrorKind::unsupported, "{} takes no images{}", model_.name(),
         is_llama_cpp_file(model_)
             ? " without an mmproj file, and none beside it fits its name; name one with the "
               "option mmproj"
             : "; use a SmolVLM, Qwen3-VL, Qwen3.5, Gemma 3 or Gemma 4 that has an image encoder");
  }
  encoder_ = open_from(*source, target_);
  return *encoder_;
}

void ChatImages::spell(std::span<const Image> images, ChatOptions& layout) {
  if (images.empty()) return;
  layout.image_mark = encoder().mark();
  layout.image_texts.clear();
  for (const Image& image : images) layout.image_texts.push_back(encoder().spell(image));
}

std::optional<ChatImages::Seen> ChatImages::see(const Image& image,
                                                const std::function<bool()>& cancelled) {
  const Digest digest = digest_of(image);
  std::unique_lock lock(mutex_);
  if (const auto known = std::ranges::find(seen_, digest, &Seen::digest); known != seen_.end()) {
    seen_.splice(seen_.begin(), seen_, known);
    return seen_.front();
  }
  lock.unlock();
  const std::optional<Array> features = encoder().encode(image, cancelled);
  if (!features) return std::nullopt;
  lock.lock();
  seen_.push_front({digest, *features});
  std::size_t count = 0, bytes = 0;
  seen_.remove_if([&](const Seen& each) {
    bytes += each.features.bytes().size();
    ++count;
    return count > 1 && (count > most_kept || bytes > most_kept_bytes);
  });
  return seen_.front();
}

std::optional<std::vector<generate::Insert>> ChatImages::inserts_for(
    std::span<const TokenId> prompt, std::span<const Image> images,
    const std::function<bool()>& cancelled) {
  std::vector<generate::Insert> inserts;
  if (images.empty()) return inserts;
  const std::optional<TokenId> placeholder = target_.tokenizer.find(encoder().placeholder());
  const auto is_placeholder = [&](TokenId token) { return token == placeholder; };
  const bool is_span =
      std::ranges::any_of(target_.text.layers, &DecoderConfig::Layer::sees_whole_images);
  const auto refuse = [&] {
    fail(ErrorKind::bad_data, "the prompt does not have the token {} just where its images are",
         encoder().placeholder());
  };
  auto end = prompt.begin();
  for (const Image& image : images) {
    const std::optional<Seen> seen = see(image, cancelled);
    if (!seen) return std::nullopt;
    const std::int64_t rows = seen->features.shape()[0], width = seen->features.shape()[1];
    for (std::int64_t done = 0; done < rows;) {
      const auto start = std::find_if(end, prompt.end(), is_placeholder);
      end = std::find_if_not(start, prompt.end(), is_placeholder);
      const std::int64_t count = end - start;
      if (count == 0 || count > rows - done) refuse();
      if (is_span && count > generate::longest_span) {
        fail(ErrorKind::unsupported,
             "an image has {} tokens, and at most {} can see each other both ways", count,
             generate::longest_span);
      }
      inserts.push_back({start - prompt.begin(),
                         ir::array_part(seen->features, {DType::f32, {count, width}},
                                        done * width * sizeof(float)),
                         seen->digest[0], encoder().positions(image), is_span});
      done += count;
    }
  }
  if (std::any_of(end, prompt.end(), is_placeholder)) refuse();
  return inserts;
}

}  // namespace warploom::decoder
