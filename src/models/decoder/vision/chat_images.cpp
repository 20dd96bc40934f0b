#include "models/decoder/vision/chat_images.h"

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "ir/array_part.h"

namespace warploom::decoder {
namespace {

constexpr std::size_t most_kept = 16;

Digest digest_of(const Image& image) {
  const Digest pixels = warploom::digest_of(image.array().bytes());
  const std::array<std::uint64_t, 4> all{pixels[0], pixels[1],
                                         static_cast<std::uint64_t>(image.width()),
                                         static_cast<std::uint64_t>(image.height())};
  return warploom::digest_of(std::as_bytes(std::span(all)));
}

}  // namespace

std::vector<TokenId> ChatImages::expand(std::span<const TokenId> rendered,
                                        std::span<const Image> images) const {
  const TokenId placeholder = encoder_->placeholder();
  if (const auto places = std::ranges::count(rendered, placeholder); places != std::ssize(images)) {
    reject("the chat has {} images, and the model's template gives a place to {}", images.size(),
           places);
  }
  std::vector<TokenId> prompt;
  for (auto image = images.begin(); const TokenId token : rendered) {
    if (token == placeholder) {
      std::ranges::copy(tokenizer_.encode(encoder_->spell(*image++), {.match_special = true}),
                        std::back_inserter(prompt));
    } else {
      prompt.push_back(token);
    }
  }
  return prompt;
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
  const std::optional<Array> features = encoder_->encode(image, cancelled);
  if (!features) return std::nullopt;
  lock.lock();
  seen_.push_front({digest, *features});
  if (seen_.size() > most_kept) seen_.pop_back();
  return seen_.front();
}

std::optional<std::vector<generate::Insert>> ChatImages::inserts_for(
    std::span<const TokenId> prompt, std::span<const Image> images,
    const std::function<bool()>& cancelled) {
  const auto is_placeholder = [&](TokenId token) { return token == encoder_->placeholder(); };
  std::vector<generate::Insert> inserts;
  auto end = prompt.begin();
  for (const Image& image : images) {
    const std::optional<Seen> seen = see(image, cancelled);
    if (!seen) return std::nullopt;
    const std::int64_t rows = seen->features.shape()[0], width = seen->features.shape()[1];
    for (std::int64_t done = 0; done < rows;) {
      const auto start = std::find_if(end, prompt.end(), is_placeholder);
      end = std::find_if_not(start, prompt.end(), is_placeholder);
      const std::int64_t count = end - start;
      if (count == 0 || count > rows - done) {
        fail(ErrorKind::bad_data,
             "the tokenizer and the config disagree on the token for an image");
      }
      inserts.push_back({start - prompt.begin(),
                         ir::array_part(seen->features, {DType::f32, {count, width}},
                                        done * width * sizeof(float)),
                         seen->digest[0]});
      done += count;
    }
  }
  return inserts;
}

}  // namespace warploom::decoder
