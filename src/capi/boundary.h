#pragma once

// Where exceptions become status codes, and objects become pointers for warploom_free.

#include <cstddef>
#include <functional>
#include <memory>
#include <new>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/fail.h"
#include "warploom/c_api.h"

namespace warploom::capi {

struct Cancelled {};

/// Runs `body`, and keeps the message of what it throws for warploom_last_error.
warploom_status guarded(const std::function<void()>& body) noexcept;

template <typename T>
T& required(T* pointer, const char* name) {
  if (pointer == nullptr) reject("'{}' is null", name);
  return *pointer;
}

inline std::string required_text(const char* text, const char* name) {
  return &required(text, name);
}

template <typename T>
std::span<const T> required_list(const T* first, std::size_t count, const char* name) {
  if (first == nullptr && count > 0) reject("'{}' is null, but its count is {}", name, count);
  return {first, count};
}

/// Guards a call that gives the caller what `make` returns.
template <typename T, typename Make>
warploom_status produce(T** result, const Make& make) noexcept {
  return guarded([&] {
    required(result, "the place for the result") = nullptr;
    *result = make();
  });
}

/// Owns what a result points to. It lies just before the result in memory.
class alignas(std::max_align_t) Arena {
 public:
  template <typename T>
  T& keep(T value) {
    const auto kept = std::make_shared<T>(std::move(value));
    parts_.push_back(kept);
    return *kept;
  }

  /// Makes the result, which takes over all that was kept.
  template <typename T, typename... Arguments>
  T* release(Arguments&&... arguments) {
    static_assert(alignof(T) <= alignof(Arena));
    const auto discard = [](void* block) { ::operator delete(block); };
    std::unique_ptr<void, decltype(discard)> block(::operator new(sizeof(Arena) + sizeof(T)),
                                                   discard);
    T* result = new (static_cast<Arena*>(block.get()) + 1) T{std::forward<Arguments>(arguments)...};
    destroy_ = [](const void* object) { static_cast<const T*>(object)->~T(); };
    new (block.release()) Arena(std::move(*this));
    return result;
  }

  static void free(const void* result);

 private:
  std::vector<std::shared_ptr<void>> parts_;
  void (*destroy_)(const void*) = nullptr;
};

}  // namespace warploom::capi
