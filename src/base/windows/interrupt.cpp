#include "base/interrupt.h"

#include "base/windows/system.h"

namespace warploom {
namespace {

constinit std::atomic<bool> was_interrupted = false;

/// Returns whether the event is dealt with.
BOOL WINAPI on_console_event(DWORD event) {
  return event == CTRL_C_EVENT && !was_interrupted.exchange(true);
}

}  // namespace

Interrupt::Interrupt(bool /*or_termination*/) {
  was_interrupted = false;
  SetConsoleCtrlHandler(on_console_event, TRUE);
}

Interrupt::~Interrupt() { SetConsoleCtrlHandler(on_console_event, FALSE); }

std::atomic<bool>& Interrupt::pressed() { return was_interrupted; }

}  // namespace warploom
