#include "base/interrupt.h"

#include <csignal>

namespace warploom {
namespace {

// A signal handler can reach nothing but a global.
constinit std::atomic<bool> was_interrupted = false;
struct sigaction before_interrupt, before_termination;

void restore(int signal) {
  sigaction(signal, signal == SIGINT ? &before_interrupt : &before_termination, nullptr);
}

}  // namespace

Interrupt::Interrupt(bool or_termination) {
  was_interrupted = false;
  struct sigaction action{};
  action.sa_handler = [](int signal) {
    was_interrupted = true;
    restore(signal);
  };
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, &before_interrupt);
  sigaction(SIGTERM, or_termination ? &action : nullptr, &before_termination);
}

Interrupt::~Interrupt() {
  for (const int signal : {SIGINT, SIGTERM}) restore(signal);
}

std::atomic<bool>& Interrupt::pressed() { return was_interrupted; }

}  // namespace warploom
