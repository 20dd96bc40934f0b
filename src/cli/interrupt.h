#pragma once

#include <atomic>
#include <csignal>

namespace warploom::cli {

/// While one of these lives, the first Ctrl-C is only noted. A second ends the program as usual.
/// Only one may live at a time.
class Interrupt {
 public:
  Interrupt() {
    pressed() = false;
    struct sigaction action = {};
    action.sa_handler = [](int) {
      pressed() = true;
      sigaction(SIGINT, &previous(), nullptr);
    };
    action.sa_flags = SA_RESTART;
    sigaction(SIGINT, &action, &previous());
  }
  Interrupt(const Interrupt&) = delete;
  Interrupt& operator=(const Interrupt&) = delete;
  ~Interrupt() { sigaction(SIGINT, &previous(), nullptr); }

  static std::atomic<bool>& pressed() {
    static constinit std::atomic<bool> flag = false;
    return flag;
  }

 private:
  static struct sigaction& previous() {
    static constinit struct sigaction action = {};
    return action;
  }
};

}  // namespace warploom::cli
