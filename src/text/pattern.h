#pragma once

#include <memory>
#include <string_view>
#include <vector>

struct pcre2_real_code_8;

namespace warploom::text {

/// A regular expression over Unicode text. May be used from several threads.
class Pattern {
 public:
  explicit Pattern(std::string_view expression);

  /// Cuts valid UTF-8 into the matches and whatever lies between them.
  std::vector<std::string_view> split(std::string_view text) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace warploom::text
