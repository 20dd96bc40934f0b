#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "compile/kernel.h"
#include "warploom/graph.h"

namespace warploom::compile {

enum class StorageKind { input, state, output, weight, scratch };

/// How a backend is to hold a weight.
struct WeightForm {
  /// False: dense, as views describe it. True: [batch, parts * n, k], in a layout and type of the
  /// backend's choice. In a program, only the `rhs` of matmuls refers to such a storage, and to all
  /// of it.
  bool packed = false;
  int parts = 1;

  bool operator==(const WeightForm&) const = default;
};

/// A block of device memory. Each starts at a multiple of 64 bytes, except that a CPU may use a
/// weight where it is mapped.
struct Storage {
  StorageKind kind = StorageKind::scratch;
  TensorSpec type;
  std::string name;  ///< For scratch, the label of the node that it was made for.

  Tensor source;    ///< Weights: a constant, or work on constants alone, to be done once.
  WeightForm form;  ///< Weights.

  /// A weight that only host steps read. The CPU backend holds it; the device never sees it.
  bool on_host = false;

  /// Weights and inputs: their values become f16 operands, and must suit that type.
  bool is_guarded = false;

  /// Scratch: the state whose contents before the run it holds, until after the run.
  StorageId backup_of = no_storage;

  std::size_t offset = 0;  ///< Scratch: its place in the arena, in bytes.

  bool is_port() const { return kind != StorageKind::weight && kind != StorageKind::scratch; }
};

/// Steps [begin, end), which all run on the device or all on the host.
struct Segment {
  int begin = 0;
  int end = 0;
  bool on_host = false;
};

/// Fused MIR: kernels in the order that they run, over views of storages.
struct Program {
  std::vector<Storage> storages;  ///< The graph's ports come first, in their order.
  std::vector<Kernel> steps;
  std::size_t arena_bytes = 0;

  /// They cover the steps, and alternate. With no host step there is exactly one.
  std::vector<Segment> segments;

  /// Its f16 is the compiler's choice, and gives way to f32 for values that do not fit.
  bool is_guarded = false;

  /// It is one of many that differ only in their sizes, so nothing is worth tuning for these.
  bool sizes_vary = false;

  bool is_on_host(int step) const;
};

void for_each_read(const Kernel& kernel, const std::function<void(const View&)>& visit);
void for_each_write(const Kernel& kernel, const std::function<void(const View&)>& visit);

/// Lets `visit` change every view that has a storage.
void for_each_view(Kernel& kernel, const std::function<void(View&)>& visit);

/// Only the CPU computes in f64, and in the rare integer types.
bool has_cpu_only_type(const Kernel& kernel);

/// The steps that touch a storage, each once and in order.
struct Uses {
  std::vector<int> readers;
  std::vector<int> writers;
};

/// Indexed by storage id.
std::vector<Uses> uses_of(const Program& program);

void remove_steps(Program& program, const std::vector<bool>& removed);

/// Whether `view` is every element of its storage, in order.
bool covers_storage(const View& view, const Program& program);

}  // namespace warploom::compile
