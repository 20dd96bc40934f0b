#pragma once

#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "warploom/tokenizer.h"

namespace warploom::text {

/// The ids of texts that were seen before. A chat comes whole with each new turn, and this spares
/// encoding its old turns again. Any thread may use it.
class PieceCache {
 public:
  /// Appends the ids of `text`. If they are not known, `encode()` must append them.
  template <typename Encode>
  void append(const std::string& text, std::vector<TokenId>& ids, const Encode& encode) {
    {
      const std::scoped_lock lock(mutex_);
      if (const auto known = pieces_.find(text); known != pieces_.end()) {
        ids.insert(ids.end(), known->second.begin(), known->second.end());
        return;
      }
    }
    const auto first = std::ssize(ids);
    encode();
    const std::size_t bytes = entry_bytes + text.size() + sizeof(TokenId) * (ids.size() - first);
    if (bytes > most_bytes) return;
    const std::scoped_lock lock(mutex_);
    if (bytes_ + bytes > most_bytes) pieces_.clear(), bytes_ = 0;
    bytes_ += bytes;
    pieces_.try_emplace(text, ids.begin() + first, ids.end());
  }

 private:
  static constexpr std::size_t most_bytes = 16 << 20, entry_bytes = 96;

  std::mutex mutex_;
  std::unordered_map<std::string, std::vector<TokenId>> pieces_;
  std::size_t bytes_ = 0;
};

}  // namespace warploom::text
