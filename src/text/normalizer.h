#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "warploom/config.h"

namespace warploom::text {

/// Rewrites text before it is cut into words.
class Normalizer {
 public:
  using Step = std::function<std::string(std::string_view)>;

  Normalizer() = default;
  explicit Normalizer(const Config& tokenizer);

  std::string operator()(std::string_view text) const;

 private:
  std::vector<Step> steps_;
};

}  // namespace warploom::text
