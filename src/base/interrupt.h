#pragma once

#include <atomic>

namespace warploom {

/// While one of these lives, the first Ctrl-C is only noted. A second ends the program as usual.
/// Only one may live at a time.
class Interrupt {
 public:
  /// With `or_termination`, SIGTERM is treated alike.
  explicit Interrupt(bool or_termination = false);
  Interrupt(const Interrupt&) = delete;
  Interrupt& operator=(const Interrupt&) = delete;
  ~Interrupt();

  static std::atomic<bool>& pressed();
};

}  // namespace warploom
