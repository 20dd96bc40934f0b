#pragma once

#include <atomic>
#include <csignal>

namespace warploom::cli {

/// While one of these lives, the first Ctrl-C is only noted. A second ends the program as usual.
class Interrupt {
 public:
  Interrupt() {
    pressed() = false;
    struct sigaction action = {};
    action.sa_handler = [](int) { pressed() = true; };
    action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
    sigaction(SIGINT, &action, &previous_);
  }
  Interrupt(const Interrupt&) = delete;
  Interrupt& operator=(const Interrupt&) = delete;
  ~Interrupt() { sigaction(SIGINT, &previous_, nullptr); }

  static std::atomic<bool>& pressed() {
    static constinit std::atomic<bool> flag = false;
    return flag;
  }

 private:
  struct sigaction previous_ = {};
};

}  // namespace warploom::cli
