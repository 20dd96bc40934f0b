#pragma once

#include "warploom/function.h"

namespace warploom::decoder {

/// A copy of each slot's recurrent states, on their device. Unlike keys and values they cannot be
/// cut back to an earlier token, so this is the only way back short of the start.
class Bookmarks {
 public:
  /// Copies one slot of every recurrent state of a model.
  static Graph copying(const Function& model);

  /// `copier` is that graph, compiled; `runner` is a context of the model, with its states bound.
  Bookmarks(const Executable& copier, Context& runner);

  void save(int slot) { copy(save_, slot); }
  void restore(int slot) { copy(restore_, slot); }

 private:
  static void copy(Context& direction, std::int32_t slot);

  Context save_, restore_;
};

}  // namespace warploom::decoder
