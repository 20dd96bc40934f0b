#pragma once

// Ops of your own, computed by a function on the CPU. On a GPU they run through the host fallback.
//
//     Tensor sorted = custom_op("sort", {x}, {x.type()}, [](const CustomCall& call) {
//       std::ranges::partial_sort_copy(call.input<float>(0), call.output<float>(0));
//     })[0];

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "warploom/graph.h"

namespace warploom {

/// One run of a custom op. Operands are dense and row-major, and last only as long as the call.
/// An index or element type that is wrong throws.
class CustomCall {
 public:
  virtual ~CustomCall() = default;

  const TensorType& input_type(int index) const;
  const TensorType& output_type(int index) const;

  std::span<const std::byte> input_bytes(int index) const;
  /// Not initialised: the kernel must write all of it.
  std::span<std::byte> output_bytes(int index) const;

  template <typename T>
  std::span<const T> input(int index) const {
    require_dtype(input_type(index), dtype_of<T>());
    const std::span<const std::byte> bytes = input_bytes(index);
    return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
  }
  template <typename T>
  std::span<T> output(int index) const {
    require_dtype(output_type(index), dtype_of<T>());
    const std::span<std::byte> bytes = output_bytes(index);
    return {reinterpret_cast<T*>(bytes.data()), bytes.size() / sizeof(T)};
  }

  /// Calls `task` for each index below `count` on the device's threads, and waits. If tasks throw,
  /// one of the exceptions is thrown from here.
  virtual void parallel_for(std::int64_t count,
                            const std::function<void(std::int64_t)>& task) const = 0;

 protected:
  /// For the runtime. Operands are numbered with the inputs first.
  CustomCall(std::span<const TensorType> inputs, std::span<const TensorType> outputs)
      : inputs_(inputs), outputs_(outputs) {}
  virtual std::byte* operand(std::size_t index) const = 0;

 private:
  static void require_dtype(const TensorType& type, DType wanted);

  std::span<const TensorType> inputs_, outputs_;
};

/// Its outputs must depend on its inputs alone: if those are constants, it runs once, at load, and
/// if nothing needs its outputs, never. Contexts on several threads may call it at once. What it
/// throws comes out of Context::run.
using CustomKernel = std::function<void(const CustomCall&)>;

/// One tensor for each of `outputs`. The name appears in reports and errors.
std::vector<Tensor> custom_op(std::string name, std::vector<Tensor> inputs,
                              std::vector<TensorType> outputs, CustomKernel kernel);

}  // namespace warploom
