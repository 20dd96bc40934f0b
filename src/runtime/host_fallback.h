#pragma once

// Runs the steps that a device has no kernel or no room for through the CPU backend's own thunks.

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "compile/placement.h"
#include "runtime/backend.h"
#include "runtime/prepared_weights.h"
#include "warploom/options.h"

namespace warploom::runtime {

/// The target that programs for `device` are compiled for.
compile::Placement placement_on(DeviceState& device, const CompileOptions& options,
                                compile::Residences residences = {});

/// A summary of each step that fell back.
std::vector<std::string> host_steps_of(const compile::Program& program);

/// If any step fell back: throws where that is forbidden, and else tells the device's reporter
/// of those that no split of the weights explains.
void report_host_steps(const compile::Program& program, DeviceState& device,
                       const CompileOptions& options);

/// The host segments of a program, as one program for the CPU. Each device storage that a segment
/// touches is a port of it. Immutable.
class HostModule {
 public:
  /// If it `crosses_often`, operands go through pinned memory, which is slow to get.
  HostModule(const compile::Program& program, DeviceState& device, bool crosses_often);

  /// Its weights, and the most that an instance needs.
  std::size_t bytes() const;

 private:
  friend class HostInstance;

  /// A device storage, as one segment uses it.
  struct Operand {
    compile::StorageId storage = compile::no_storage;  ///< In the device's program.
    compile::StorageId port = compile::no_storage;     ///< In the host's.
    std::size_t begin = SIZE_MAX, end = 0;             ///< The bytes that are touched.
    std::size_t staged_at = 0;                         ///< Where its copy starts, if it needs one.
    bool is_downloaded = false, is_uploaded = false;
  };

  /// An Upload step. Those of a segment are its last.
  struct Stream {
    const compile::RoutineKernel* step = nullptr;
    compile::StorageId choices = compile::no_storage;  ///< Their port, if it has any.
    std::shared_ptr<const StreamedWeight> weight;
  };

  void add_segment(const compile::Segment& segment, const std::vector<compile::Uses>& uses);

  const compile::Program& whole_;
  Backend &device_, &backend_;
  bool crosses_often_;
  compile::Program program_;                    ///< Its segments are numbered as in `whole_`.
  std::vector<std::vector<Operand>> operands_;  ///< By segment.
  std::vector<std::vector<Stream>> streams_;    ///< By segment.
  std::vector<std::shared_ptr<Memory>> weights_;
  std::unique_ptr<Module> module_;
  std::size_t staging_bytes_ = 0;
};

/// The host's side of one context. It works in the device's memory where that can be mapped, and
/// else on copies.
class HostInstance {
 public:
  HostInstance(const HostModule& module, Instance& device);

  /// To be called after the device's bind.
  void bind();

  /// Like Instance::run_timed, or like Instance::run if `milliseconds` is empty.
  void run(int segment, std::span<double> milliseconds);

 private:
  void compute(int segment, std::span<double> milliseconds);
  void stream(const HostModule::Stream& stream);

  const HostModule& module_;
  Instance& device_;
  std::unique_ptr<Instance> instance_;
  std::shared_ptr<std::byte> staging_;  ///< Shared by all segments; made if anything is copied.
  std::vector<bool> is_mapped_;         ///< By port.
  std::vector<std::shared_ptr<Memory>> ports_;
  std::vector<bool> is_chosen_;
};

}  // namespace warploom::runtime
