#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"

namespace warploom {

/// Another program. It does not outlive the object. Ctrl-C does not reach it, so that a parent that
/// goes on to finish its work still gets all its output.
class Process {
 public:
  Process() = default;
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  /// `streams` become its descriptors 0 to 3. Returns false if the program is not on the PATH.
  bool start(std::vector<std::string> words, const std::array<const File*, 4>& streams);

  /// Waits for its end.
  bool succeeds();

 private:
  std::intptr_t id_ = 0;
  int status_ = 0;
};

struct Pipe {
  static Pipe create();
  /// One for `send_all`.
  static Pipe create_for_sending();

  File reader, writer;
};

/// Writes to such a pipe. False, with no signal, if the reader has gone.
bool send_all(const File& writer, std::string_view bytes);

}  // namespace warploom
