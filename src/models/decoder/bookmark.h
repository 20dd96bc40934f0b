#pragma once

#include "warploom/executable.h"

namespace warploom::decoder {

/// A copy of a sequence's recurrent states, on their device. Unlike keys and values they cannot be
/// cut back to an earlier token, so this is the only way back short of the start.
class Bookmark {
 public:
  /// Copies every recurrent state of a model's executable.
  static Graph copying(const Executable& model);

  /// `copier` is that graph, compiled; `runner` is a context of the model, with its states bound.
  Bookmark(const Executable& copier, Context& runner);

  void save() { save_.run(); }
  void restore() { restore_.run(); }

 private:
  Context save_, restore_;
};

}  // namespace warploom::decoder
