#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "warploom/config.h"

struct pcre2_real_code_8;

namespace warploom::text {

/// Something to look for in valid UTF-8. May be used from several threads.
class Pattern {
 public:
  struct Stretch {
    std::string_view text;
    bool matches = false;
  };

  static Pattern regex(std::string_view expression);
  static Pattern literal(std::string_view text);

  /// From the "pattern" of a stage in a tokenizer.json.
  static Pattern read(const Config& stage);

  /// Cuts the text into the matches and whatever lies between them.
  std::vector<Stretch> split(std::string_view text) const;

  std::string replace(std::string_view text, std::string_view replacement) const;

 private:
  Pattern(std::string_view expression, std::uint32_t options);

  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace warploom::text
