#include "runtime/host_fallback.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <numeric>
#include <set>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "compile/report.h"
#include "runtime/device_state.h"

namespace warploom::runtime {
namespace {

using namespace compile;

constexpr std::int64_t storage_alignment = 64;

/// Run-time indices reach beyond a view's layout.
bool has_runtime_indices(const Kernel& step) {
  const auto indexes = [](const Expr& expr) {
    const auto is_indexed = [](const auto& user) { return !user.access.subscripts.empty(); };
    return std::ranges::any_of(expr.instrs, is_indexed) ||
           std::ranges::any_of(expr.stores, is_indexed);
  };
  if (const auto* region = std::get_if<RegionKernel>(&step)) return indexes(region->expr);
  const auto* matmul = std::get_if<MatmulKernel>(&step);
  return matmul != nullptr && indexes(matmul->epilogue);
}

}  // namespace

Placement placement_on(DeviceState& device, const CompileOptions& options) {
  return {*device.backend, [&device]() -> const Target& { return *device.host().backend; },
          options.on_host};
}

std::vector<std::string> host_steps_of(const Program& program) {
  std::vector<std::string> summaries;
  for (int step = 0; step < std::ssize(program.steps); ++step) {
    if (program.is_on_host(step)) summaries.push_back(summarise(program.steps[step]));
  }
  return summaries;
}

void report_host_steps(const Program& program, const DeviceState& device,
                       const CompileOptions& options) {
  const std::vector<std::string> steps = host_steps_of(program);
  if (steps.empty() && !options.on_host.empty()) {
    device.options.reporter.warn(fmt::format("no step is or has {}, so none was moved to the CPU",
                                             fmt::join(options.on_host, " or ")));
  }
  if (steps.empty()) return;
  const std::string what = fmt::format("{} of {} steps on the CPU instead of {}: {}", steps.size(),
                                       program.steps.size(), device.backend->info().name,
                                       fmt::join(std::set(steps.begin(), steps.end()), "; "));
  if (options.strict || device.options.strict) {
    fail(ErrorKind::unsupported, "strict placement forbids running {}", what);
  }
  device.options.reporter.warn("running " + what);
}

HostModule::HostModule(const Program& program, DeviceState& host)
    : whole_(program), backend_(*host.backend) {
  const std::vector<Uses> uses = uses_of(program);
  for (const Segment& segment : program.segments) {
    const int begin = static_cast<int>(program_.steps.size());
    operands_.emplace_back();
    if (segment.on_host) add_segment(segment, uses);
    program_.segments.push_back({begin, static_cast<int>(program_.steps.size())});
  }
  weights_ = host.weights.get(program_, /*on_host=*/true);
  module_ = backend_.load(program_, pointers_to(weights_));
}

void HostModule::add_segment(const Segment& segment, const std::vector<Uses>& uses) {
  std::map<StorageId, Operand> touched;
  for (int step = segment.begin; step < segment.end; ++step) {
    const bool reaches_all = has_runtime_indices(whole_.steps[step]);
    for_each_view(program_.steps.emplace_back(whole_.steps[step]), [&](View& view) {
      const Storage& storage = whole_.storages[view.storage];
      Operand& operand = touched[view.storage];
      if (operand.port == no_storage) {
        operand = {view.storage, static_cast<StorageId>(program_.storages.size())};
        program_.storages.push_back(storage);
        if (!storage.on_host) program_.storages.back().kind = StorageKind::state;
      }
      view.storage = operand.port;
      if (storage.on_host) return;
      const std::size_t size = size_of(view.dtype);
      operand.begin = std::min(operand.begin, reaches_all ? 0 : view.layout.lowest_offset() * size);
      operand.end = std::max(operand.end, reaches_all ? storage.type.bytes()
                                                      : (view.layout.highest_offset() + 1) * size);
    });
  }

  std::size_t staged = 0;
  for (auto& [id, operand] : touched) {
    const Storage& storage = whole_.storages[id];
    if (storage.on_host) continue;
    const auto& [readers, writers] = uses[id];
    const auto is_inside = [&](int step) { return step >= segment.begin && step < segment.end; };
    // What earlier steps wrote comes down even if it is not read, or the upload would erase it.
    operand.is_downloaded = storage.kind == StorageKind::input ||
                            storage.kind == StorageKind::state ||
                            (!writers.empty() && writers.front() < segment.begin);
    operand.is_uploaded =
        std::ranges::any_of(writers, is_inside) &&
        (storage.is_port() || (!readers.empty() && readers.back() >= segment.end));
    operand.staged_at = std::exchange(
        staged,
        staged + round_up(static_cast<std::int64_t>(storage.type.bytes()), storage_alignment));
    operands_.back().push_back(operand);
  }
  staging_bytes_ = std::max(staging_bytes_, staged);
}

std::size_t HostModule::bytes() const {
  return staging_bytes_ + module_->workspace_bytes() + distinct_bytes(weights_);
}

HostInstance::HostInstance(const HostModule& module, Instance& device)
    : module_(module),
      device_(device),
      instance_(module.module_->instantiate()),
      is_mapped_(module.program_.storages.size()) {}

void HostInstance::bind() {
  ports_.assign(is_mapped_.size(), nullptr);
  for (const std::vector<HostModule::Operand>& operands : module_.operands_) {
    for (const HostModule::Operand& operand : operands) {
      std::byte* data = device_.map(operand.storage);
      is_mapped_[operand.port] = data != nullptr;
      if (data == nullptr) {
        if (!staging_) staging_ = std::make_unique<HostBlock>(module_.staging_bytes_);
        data = staging_->data() + operand.staged_at;
      }
      ports_[operand.port] =
          module_.backend_.borrow(data, module_.program_.storages[operand.port].type.bytes());
    }
  }
  instance_->bind(pointers_to(ports_));
}

void HostInstance::run(int segment, std::span<double> milliseconds) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = Clock::now();
  const auto copy_of = [&](const HostModule::Operand& operand) {
    return std::span(staging_->data() + operand.staged_at + operand.begin,
                     operand.end - operand.begin);
  };
  for (const HostModule::Operand& operand : module_.operands_[segment]) {
    if (!operand.is_downloaded || is_mapped_[operand.port]) continue;
    device_.download(operand.storage, operand.begin, copy_of(operand));
  }
  device_.wait();
  compute(segment, milliseconds);
  for (const HostModule::Operand& operand : module_.operands_[segment]) {
    if (!operand.is_uploaded || is_mapped_[operand.port]) continue;
    device_.upload(operand.storage, operand.begin, copy_of(operand));
  }
  // Otherwise the next segment waits for the uploads, along with its own work.
  if (segment + 1 == std::ssize(module_.operands_) || !milliseconds.empty()) device_.wait();
  if (milliseconds.empty()) return;

  const Segment& steps = module_.whole_.segments[segment];
  const std::span<double> times = milliseconds.subspan(steps.begin, steps.end - steps.begin);
  const double copying = std::chrono::duration<double, std::milli>(Clock::now() - start).count() -
                         std::accumulate(times.begin(), times.end(), 0.0);
  for (double& time : times) time += copying / static_cast<double>(times.size());
}

void HostInstance::compute(int segment, std::span<double> milliseconds) {
  // A step's number in the device's program exceeds that in the host's by this much.
  const int shift =
      module_.whole_.segments[segment].begin - module_.program_.segments[segment].begin;
  try {
    if (milliseconds.empty()) return instance_->run(segment);
    instance_->run_timed(segment, milliseconds.subspan(shift));
  } catch (const IndexFault& fault) {
    throw IndexFault{fault.step + shift};
  }
}

}  // namespace warploom::runtime
