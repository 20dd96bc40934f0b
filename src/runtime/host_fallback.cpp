#include "runtime/host_fallback.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <numeric>
#include <ranges>
#include <set>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/host_block.h"
#include "compile/report.h"
#include "runtime/device_state.h"

namespace warploom::runtime {
namespace {

using namespace compile;

constexpr std::int64_t storage_alignment = 64;

/// Run-time indices reach beyond a view's layout.
std::set<StorageId> indexed_storages(const Kernel& step) {
  std::set<StorageId> indexed;
  const auto note = [&](const Access& access) {
    if (!access.subscripts.empty()) indexed.insert(access.view.storage);
  };
  const auto* region = std::get_if<RegionKernel>(&step);
  const auto* matmul = std::get_if<MatmulKernel>(&step);
  if (region == nullptr && matmul == nullptr) return indexed;
  const Expr& expr = region != nullptr ? region->expr : matmul->epilogue;
  for (const Instr& instr : expr.instrs) note(instr.access);
  for (const Store& store : expr.stores) note(store.access);
  return indexed;
}

std::shared_ptr<std::byte> allocate_staging(Backend& device, std::size_t bytes, bool pins) {
  if (auto pinned = pins ? device.allocate_pinned(bytes) : nullptr) return pinned;
  const auto block = std::make_shared<HostBlock>(bytes);
  return {block, block->data()};
}

/// Uploads bytes [begin, end) of a weight to the same place in a storage.
void upload_range(Instance& device, StorageId storage, const StreamedWeight& weight,
                  std::size_t begin, std::size_t end) {
  std::size_t start = 0;
  for (const Array& part : weight.parts) {
    const std::size_t from = std::max(begin, start),
                      to = std::min(end, start + part.bytes().size());
    if (from < to) device.upload(storage, from, part.bytes().subspan(from - start, to - from));
    start += part.bytes().size();
  }
}

}  // namespace

Placement placement_on(DeviceState& device, const CompileOptions& options, Residences residences) {
  return {*device.backend, [&device]() -> const Target& { return *device.host().backend; },
          options.on_host, std::move(residences)};
}

std::vector<std::string> host_steps_of(const Program& program) {
  std::vector<std::string> summaries;
  for (int step = 0; step < std::ssize(program.steps); ++step) {
    if (program.is_on_host(step)) summaries.push_back(summarise(program.steps[step]));
  }
  return summaries;
}

void report_host_steps(const Program& program, DeviceState& device, const CompileOptions& options) {
  const bool is_strict = options.strict || device.options.strict;
  const Placement unsplit = placement_on(device, options);
  std::vector<std::string> steps;
  for (int step = 0; step < std::ssize(program.steps); ++step) {
    const Kernel& kernel = program.steps[step];
    if (program.is_on_host(step) &&
        (is_strict || (as_upload(kernel) == nullptr && !unsplit.runs(kernel, program)))) {
      steps.push_back(summarise(kernel));
    }
  }
  if (steps.empty() && !options.on_host.empty()) {
    device.options.reporter.warn(fmt::format("no step is or has {}, so none was moved to the CPU",
                                             fmt::join(options.on_host, " or ")));
  }
  if (steps.empty()) return;
  const std::string what = fmt::format("{} of {} steps on the CPU instead of {}: {}", steps.size(),
                                       program.steps.size(), device.backend->info().name,
                                       fmt::join(std::set(steps.begin(), steps.end()), "; "));
  if (is_strict) {
    fail(ErrorKind::unsupported, "strict placement forbids running {}", what);
  }
  device.options.reporter.warn("running " + what);
}

HostModule::HostModule(const Program& program, DeviceState& device, bool crosses_often)
    : whole_(program),
      device_(*device.backend),
      backend_(*device.host().backend),
      crosses_often_(crosses_often) {
  const std::vector<Uses> uses = uses_of(program);
  for (const Segment& segment : program.segments) {
    const int begin = static_cast<int>(program_.steps.size());
    operands_.emplace_back();
    streams_.emplace_back();
    if (segment.on_host) add_segment(segment, uses);
    program_.segments.push_back({begin, static_cast<int>(program_.steps.size())});
  }
  weights_ = device.host().weights.get(program_, /*on_host=*/true);
  module_ = backend_.load(program_, pointers_to(weights_));

  std::vector<const Storage*> streamed;
  for (const Stream& stream : std::views::join(streams_))
    streamed.push_back(&program.storages[stream.step->inputs[0]->storage]);
  auto prepared = device.weights.get_streamed(streamed);
  for (auto next = prepared.begin(); Stream & stream : std::views::join(streams_))
    stream.weight = std::move(*next++);
}

void HostModule::add_segment(const Segment& segment, const std::vector<Uses>& uses) {
  std::map<StorageId, Operand> touched;
  const auto port_of = [&](const View& view, bool reaches_all) {
    const Storage& storage = whole_.storages[view.storage];
    Operand& operand = touched[view.storage];
    if (operand.port == no_storage) {
      operand = {view.storage, static_cast<StorageId>(program_.storages.size())};
      program_.storages.push_back(storage);
      if (!storage.on_host) program_.storages.back().kind = StorageKind::state;
    }
    if (storage.on_host) return operand.port;
    const std::size_t size = size_of(view.dtype);
    operand.begin = std::min(operand.begin, reaches_all ? 0 : view.layout.lowest_offset() * size);
    operand.end = std::max(operand.end, reaches_all ? storage.type.bytes()
                                                    : (view.layout.highest_offset() + 1) * size);
    return operand.port;
  };
  for (int step = segment.begin; step < segment.end; ++step) {
    if (const RoutineKernel* upload = as_upload(whole_.steps[step])) {
      const std::optional<View>& choices = upload->inputs[1];
      streams_.back().push_back({upload, choices ? port_of(*choices, false) : no_storage});
      continue;
    }
    const std::set<StorageId> indexed = indexed_storages(whole_.steps[step]);
    for_each_view(program_.steps.emplace_back(whole_.steps[step]), [&](View& view) {
      view.storage = port_of(view, indexed.contains(view.storage));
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
  std::size_t bytes = staging_bytes_ + module_->workspace_bytes() + distinct_bytes(weights_);
  std::set<const StreamedWeight*> seen;
  for (const Stream& stream : std::views::join(streams_)) {
    if (seen.insert(stream.weight.get()).second) bytes += stream.weight->source.type().bytes();
  }
  return bytes;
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
        if (!staging_)
          staging_ =
              allocate_staging(module_.device_, module_.staging_bytes_, module_.crosses_often_);
        data = staging_.get() + operand.staged_at;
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
    return std::span(staging_.get() + operand.staged_at + operand.begin,
                     operand.end - operand.begin);
  };
  for (const HostModule::Operand& operand : module_.operands_[segment]) {
    if (!operand.is_downloaded || is_mapped_[operand.port]) continue;
    device_.download(operand.storage, operand.begin, copy_of(operand));
  }
  // Whole weights are queued behind the device's work, which need not have ended.
  const Segment& own = module_.program_.segments[segment];
  if (own.begin < own.end || !module_.operands_[segment].empty()) device_.finish();
  compute(segment, milliseconds);
  for (const HostModule::Operand& operand : module_.operands_[segment]) {
    if (!operand.is_uploaded || is_mapped_[operand.port]) continue;
    device_.upload(operand.storage, operand.begin, copy_of(operand));
  }
  for (const HostModule::Stream& each : module_.streams_[segment]) stream(each);
  // Otherwise the next segment waits for the uploads, along with its own work.
  if (segment + 1 == std::ssize(module_.operands_) || !milliseconds.empty()) device_.wait();
  if (milliseconds.empty()) return;

  const Segment& steps = module_.whole_.segments[segment];
  const std::span<double> times = milliseconds.subspan(steps.begin, steps.end - steps.begin);
  const double copying = std::chrono::duration<double, std::milli>(Clock::now() - start).count() -
                         std::accumulate(times.begin(), times.end(), 0.0);
  for (double& time : times) time += copying / static_cast<double>(times.size());
}

void HostInstance::stream(const HostModule::Stream& stream) {
  const View& to = stream.step->results[0];
  const std::size_t bytes = module_.whole_.storages[to.storage].type.bytes();
  const std::optional<View>& choices = stream.step->inputs[1];
  if (!choices) return upload_range(device_, to.storage, *stream.weight, 0, bytes);

  const std::int64_t count = to.size(0);
  const auto* values = static_cast<const std::int32_t*>(ports_[stream.choices]->pointer());
  is_chosen_.assign(count, false);
  for (std::int64_t row = 0; row < choices->size(0); ++row)
    is_chosen_.at(values[choices->offset() + choices->layout.axes[0].offset_of(row)]) = true;
  // Neighbours go in one copy.
  const std::size_t matrix_bytes = bytes / count;
  for (std::int64_t first = 0, end = 0; first < count; first = end) {
    while (end < count && is_chosen_[end] == is_chosen_[first]) ++end;
    if (is_chosen_[first])
      upload_range(device_, to.storage, *stream.weight, first * matrix_bytes, end * matrix_bytes);
  }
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
