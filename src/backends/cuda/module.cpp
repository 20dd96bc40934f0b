#include "backends/cuda/module.h"

#include <algorithm>
#include <list>
#include <optional>
#include <utility>

#include "backends/cuda/independence.h"

namespace warploom::cuda {
namespace {

// Enough for a caller that takes turns among a few sets of buffers.
constexpr std::size_t max_recordings = 8;

void throw_faults(Faults& reported) {
  const Faults faults = std::exchange(reported, {});
  if (faults.overflow != 0) throw runtime::RangeFault{};
  if (faults.bad_index != 0) throw runtime::IndexFault{faults.bad_index - 1};
}

class CudaFence final : public runtime::Fence {
 public:
  CudaFence(std::shared_ptr<const Gpu> gpu, std::shared_ptr<Lane> lane, CUstream stream)
      : gpu_(std::move(gpu)), lane_(std::move(lane)), event_(record_event(stream)) {}

  ~CudaFence() override {
    const Gpu::Scope scope(*gpu_);
    event_.reset();
  }

  bool is_done() const override {
    const Gpu::Scope scope(*gpu_);
    return cuEventQuery(event_.get()) != CUDA_ERROR_NOT_READY;
  }

  void wait() override {
    const Gpu::Scope scope(*gpu_);
    check(cuEventSynchronize(event_.get()), "running");
    throw_faults(*lane_->faults);
  }

 private:
  std::shared_ptr<const Gpu> gpu_;
  std::shared_ptr<Lane> lane_;
  StreamEvent event_;
};

/// A program's launches, with the addresses that they were captured for.
struct Recording {
  std::vector<CUdeviceptr> addresses;
  std::vector<GraphExec> graphs;  ///< By segment.
};

struct CudaModule final : runtime::Module {
  CudaModule(std::shared_ptr<const Gpu> gpu, Lanes lanes, const compile::Program& program)
      : gpu(std::move(gpu)), lanes(std::move(lanes)), program(program) {}

  std::size_t workspace_bytes() const override {
    std::size_t bytes = 0;
    for (const auto& thunk : thunks) {
      if (thunk) bytes = std::max(bytes, thunk->workspace_bytes());
    }
    return bytes;
  }

  Place place_of(std::size_t step) const {
    if (independent[step]) return Place::joins;
    return step + 1 < independent.size() && independent[step + 1] ? Place::leads : Place::alone;
  }

  std::unique_ptr<runtime::Instance> instantiate() const override;
  std::unique_ptr<runtime::Instance> instantiate_in(runtime::Memory& scratch) const override;

  std::shared_ptr<const Gpu> gpu;
  Lanes lanes;
  const compile::Program& program;
  std::vector<CUdeviceptr> weights;            ///< By storage id.
  std::vector<std::unique_ptr<Thunk>> thunks;  ///< By step; null on the host.
  std::vector<bool> independent;
  std::vector<int> order;
};

class CudaInstance final : public runtime::Instance {
 public:
  /// Without `scratch`, it has its own.
  CudaInstance(const CudaModule& module, const runtime::Memory* scratch)
      : module_(module),
        own_scratch_(scratch != nullptr
                         ? nullptr
                         : std::make_unique<DeviceMemory>(
                               module.gpu, module.program.arena_bytes + module.workspace_bytes())),
        arena_(address_of(scratch != nullptr ? *scratch : *own_scratch_)),
        addresses_(module.weights),
        lane_(module.lanes.take(module.gpu)),
        has_run_(module.program.segments.size()) {
    lane_->reset();
    for (std::size_t id = 0; id < addresses_.size(); ++id) {
      const compile::Storage& storage = module.program.storages[id];
      if (storage.kind == compile::StorageKind::scratch) {
        addresses_[id] = arena_ + storage.offset;
      }
    }
  }

  ~CudaInstance() override {
    const Gpu::Scope scope(*module_.gpu);
    cuStreamSynchronize(lane_->stream->get());
    recordings_.clear();
  }

  void bind(std::span<runtime::Memory* const> ports) override {
    const Gpu::Scope scope(*module_.gpu);
    std::ranges::transform(ports, addresses_.begin(), [](auto* port) { return address_of(*port); });
    const auto known = std::ranges::find(recordings_, addresses_, &Recording::addresses);
    if (known != recordings_.end())
      return recordings_.splice(recordings_.begin(), recordings_, known);
    recordings_.push_front({addresses_, std::vector<GraphExec>(module_.program.segments.size())});
    if (recordings_.size() > max_recordings) recordings_.pop_back();
  }

  // The driver has copied pageable memory by the time that the call returns.
  void stage(runtime::Memory& port, std::span<const std::byte> bytes) override {
    const Gpu::Scope scope(*module_.gpu);
    check(cuMemcpyHtoDAsync(address_of(port), bytes.data(), bytes.size(), lane_->stream->get()),
          "copying");
  }

  void wait() override {
    const Gpu::Scope scope(*module_.gpu);
    lane_->stream->wait();
  }

  void fetch(const runtime::Memory& port, std::span<std::byte> bytes) override {
    const Gpu::Scope scope(*module_.gpu);
    check(cuMemcpyDtoHAsync(bytes.data(), address_of(port), bytes.size(), lane_->stream->get()),
          "copying");
    wait();
  }

  void download(compile::StorageId storage, std::size_t offset,
                std::span<std::byte> bytes) override {
    const Gpu::Scope scope(*module_.gpu);
    check(cuMemcpyDtoHAsync(bytes.data(), addresses_[storage] + offset, bytes.size(),
                            lane_->stream->get()),
          "copying");
  }

  void upload(compile::StorageId storage, std::size_t offset,
              std::span<const std::byte> bytes) override {
    const Gpu::Scope scope(*module_.gpu);
    check(cuMemcpyHtoDAsync(addresses_[storage] + offset, bytes.data(), bytes.size(),
                            lane_->stream->get()),
          "copying");
  }

  void run(int segment) override {
    const Gpu::Scope scope(*module_.gpu);
    enqueue(segment);
    finish();
  }

  std::shared_ptr<runtime::Fence> submit(int segment, std::optional<void*> callers) override {
    const Gpu::Scope scope(*module_.gpu);
    CUstream own = lane_->stream->get(), stream = callers ? static_cast<CUstream>(*callers) : own;
    if (callers) put_after(own, stream);
    enqueue(segment);
    if (callers) put_after(stream, own);
    return std::make_shared<CudaFence>(module_.gpu, lane_, own);
  }

  void follow(void* stream) override {
    const Gpu::Scope scope(*module_.gpu);
    put_after(lane_->stream->get(), static_cast<CUstream>(stream));
  }

  void run_timed(int segment, std::span<double> milliseconds) override {
    const Gpu::Scope scope(*module_.gpu);
    const compile::Segment& steps = module_.program.segments[segment];
    milliseconds = milliseconds.subspan(steps.begin, steps.end - steps.begin);
    std::vector<StreamEvent> marks;
    while (marks.size() <= milliseconds.size()) {
      CUevent event = nullptr;
      check(cuEventCreate(&event, CU_EVENT_DEFAULT), "creating an event");
      marks.emplace_back(event);
    }
    lane_->stream->replay(capture(steps, marks));
    throw_faults(*lane_->faults);
    for (std::size_t step = 0; step < milliseconds.size(); ++step) {
      float elapsed = 0;
      check(cuEventElapsedTime(&elapsed, marks[step].get(), marks[step + 1].get()), "timing");
      milliseconds[step] = elapsed;
    }
  }

 private:
  /// `marks`, if any, are recorded around the steps, which then do not overlap.
  void launch_steps(const compile::Segment& steps, std::span<const StreamEvent> marks) {
    Frame frame{.stream = lane_->stream->get(),
                .storages = addresses_,
                .workspace = arena_ + module_.program.arena_bytes,
                .counters = lane_->counters.address()};
    check(cuMemHostGetDevicePointer(&frame.faults, lane_->faults.get(), 0), "mapping memory");
    const auto mark = [&](int place) {
      if (marks.empty()) return;
      check(cuEventRecordWithFlags(marks[place - steps.begin].get(), frame.stream,
                                   CU_EVENT_RECORD_EXTERNAL),
            "timing");
    };
    for (int place = steps.begin; place < steps.end; ++place) {
      mark(place);
      frame.step = marks.empty() ? module_.order[place] : place;
      frame.overlaps = place > steps.begin && marks.empty() && module_.gpu->architecture() >= 90;
      frame.place = module_.place_of(place);
      module_.thunks[frame.step]->launch(frame);
    }
    mark(steps.end);
  }

  GraphExec capture(const compile::Segment& steps, std::span<const StreamEvent> marks) {
    return lane_->stream->capture([&] { launch_steps(steps, marks); });
  }

  void enqueue(int segment) {
    const compile::Segment& steps = module_.program.segments[segment];
    // Capturing costs more than launching, and a size may never come again.
    if (module_.program.sizes_vary && !has_run_[segment]) {
      has_run_[segment] = true;
      return launch_steps(steps, {});
    }
    GraphExec& graph = recordings_.front().graphs[segment];
    if (!graph) graph = capture(steps, {});
    check(cuGraphLaunch(graph.get(), lane_->stream->get()), "launching a graph");
  }

  void finish() {
    lane_->stream->wait();
    throw_faults(*lane_->faults);
  }

  const CudaModule& module_;
  std::unique_ptr<DeviceMemory> own_scratch_;
  CUdeviceptr arena_;
  std::vector<CUdeviceptr> addresses_;  ///< By storage id.
  std::shared_ptr<Lane> lane_;
  std::vector<bool> has_run_;        ///< By segment.
  std::list<Recording> recordings_;  ///< The current one first.
};

std::unique_ptr<runtime::Instance> CudaModule::instantiate() const {
  return std::make_unique<CudaInstance>(*this, nullptr);
}

std::unique_ptr<runtime::Instance> CudaModule::instantiate_in(runtime::Memory& scratch) const {
  return std::make_unique<CudaInstance>(*this, &scratch);
}

}  // namespace

std::unique_ptr<runtime::Module> make_module(std::shared_ptr<const Gpu> gpu, Lanes lanes,
                                             const compile::Program& program,
                                             std::span<runtime::Memory* const> weights,
                                             std::vector<std::unique_ptr<Thunk>> thunks) {
  auto module = std::make_unique<CudaModule>(std::move(gpu), std::move(lanes), program);
  for (const runtime::Memory* weight : weights) {
    module->weights.push_back(weight != nullptr ? address_of(*weight) : 0);
  }
  auto next = thunks.begin();
  for (int step = 0; step < std::ssize(program.steps); ++step) {
    module->thunks.push_back(program.is_on_host(step) ? nullptr : std::move(*next++));
  }
  module->independent = find_independent_steps(program, module->thunks);
  module->order = launch_order(program, module->independent);
  return module;
}

}  // namespace warploom::cuda
