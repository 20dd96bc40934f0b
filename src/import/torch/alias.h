#pragma once

// PyTorch's graphs write tensors in place, and views share their memory. Ours are pure. So a write
// to a view makes a new value of its base, from which the other views are taken again.

#include <functional>
#include <memory>

#include "import/torch/program.h"

namespace warploom::torch {

class Alias {
 public:
  using View = std::function<Tensor(const Tensor&)>;

  /// Memory of its own, laid out as `meta` says.
  Alias(Tensor value, const TensorMeta& meta);
  /// `value` is what `view` gives for the present value of `base`, of whatever type that is.
  Alias(Tensor value, const TensorMeta& meta, std::shared_ptr<Alias> base, View view);

  const Tensor& read();
  /// `value` has the type and the shape of this view.
  void write(const Tensor& value);

  bool was_written() const { return memory_->writes_ > 0; }
  const TensorMeta& meta() const { return meta_; }

  /// The tensor that `alias` is a view of, directly or not.
  static std::shared_ptr<Alias> root_of(std::shared_ptr<Alias> alias);

 private:
  Tensor value_;
  const TensorMeta& meta_;
  std::shared_ptr<Alias> base_;
  View view_;
  Alias* memory_ = this;  ///< The root.
  int depth_ = 0;
  std::int64_t writes_ = 0;  ///< How many of the writes to its memory `value_` shows.
};

}  // namespace warploom::torch
