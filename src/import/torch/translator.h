#pragma once

#include "import/torch/program.h"

namespace warploom::torch {

struct Assertion {
  Tensor holds;  ///< A boolean of rank 0.
  std::string message;
};

struct Translation {
  /// One for each output of the graph. A number has rank 0, and None is absent.
  std::vector<Tensor> outputs;
  /// The last values of the inputs that are written in place, by position.
  std::map<std::size_t, Tensor> updates;
  /// Those that the sizes do not settle.
  std::vector<Assertion> assertions;
  /// The inner values that were asked for.
  std::map<std::string, Tensor> kept;
};

struct TranslationOptions {
  /// For random ops. By default they read the input random_key_input.
  Tensor random_key;
  std::vector<std::string> keep;
};

/// Builds a program's nodes from the op library. There is an argument for each of its inputs, and
/// their sizes give the program's symbols. Throws if it has anything in `list_lacking`.
Translation translate(const Program& program, const Values& arguments,
                      const TranslationOptions& options = {});

}  // namespace warploom::torch
