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
// Bindings that have run once, and will be recorded if they come again.
constexpr std::size_t max_candidates = 32;

void throw_faults(Faults& reported) {
  const Faults faults = std::exchange(reported, {});
  if (faults.overflow != 0) throw runtime::RangeFault{};
  if (faults.bad_index != 0) throw runtime::IndexFault{faults.bad_index - 1};
}

class CudaFence final : public runtime::Fence {
 public:
  CudaFence(std::shared_ptr<Lane> lane, CUstream stream)
      : lane_(std::move(lane)), event_(record_event(stream)) {}

  ~CudaFence() override {
    const Gpu::Scope scope(*lane_->gpu);
    event_.reset();
  }

  bool is_done() const override {
    const Gpu::Scope scope(*lane_->gpu);
    return cuEventQuery(event_.get()) != CUDA_ERROR_NOT_READY;
  }

  void wait() override {
    const Gpu::Scope scope(*lane_->gpu);
    check(cuEventSynchronize(event_.get()), "running");
    throw_faults(*lane_->faults);
  }

  CUevent event() const { return event_.get(); }

 private:
  std::shared_ptr<Lane> lane_;
  StreamEvent event_;
};

/// A program's launches for one set of buffers.
struct Binding {
  bool is_recorded() const { return std::ranges::any_of(graphs, &GraphExec::operator bool); }

  std::vector<CUdeviceptr> ports;
  std::vector<GraphExec> graphs;  ///< By segment.
  std::vector<bool> is_due;       ///< By segment: its next run is recorded.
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
        lane_(module.lanes.take(module.gpu)) {
    lane_->reset();
    for (std::size_t id = 0; id < addresses_.size(); ++id) {
      const compile::Storage& storage = module.program.storages[id];
      if (storage.kind == compile::StorageKind::scratch) {
        addresses_[id] = arena_ + storage.offset;
      }
    }
  }

  ~CudaInstance() override {
    const Gpu::Scope scope(*lane_->gpu);
    if (outside_) cuEventSynchronize(outside_->event());
    cuStreamSynchronize(lane_->stream->get());
    bindings_.clear();
  }

  void bind(std::span<runtime::Memory* const> memories) override {
    const Gpu::Scope scope(*lane_->gpu);
    const std::span ports = std::span(addresses_).first(memories.size());
    std::ranges::transform(memories, ports.begin(), [](auto* port) { return address_of(*port); });
    const auto known = std::ranges::find_if(
        bindings_, [&](const Binding& other) { return std::ranges::equal(other.ports, ports); });
    if (known != bindings_.end()) return bindings_.splice(bindings_.begin(), bindings_, known);
    // Recording costs more than launching, and a size or another buffer may never come again.
    const bool will_last = bindings_.empty() && !module_.program.sizes_vary;
    const std::size_t segments = module_.program.segments.size();
    forget_oldest(/*recorded=*/false, max_candidates);
    bindings_.push_front({{ports.begin(), ports.end()},
                          std::vector<GraphExec>(segments),
                          std::vector<bool>(segments, will_last)});
  }

  // The driver has copied pageable memory by the time that the call returns.
  void stage(runtime::Memory& port, std::span<const std::byte> bytes) override {
    const Gpu::Scope scope(*lane_->gpu);
    check(cuMemcpyHtoDAsync(address_of(port), bytes.data(), bytes.size(), own_stream()), "copying");
  }

  void wait() override {
    const Gpu::Scope scope(*lane_->gpu);
    check(cuStreamSynchronize(own_stream()), "running");
  }

  void fetch(const runtime::Memory& port, std::span<std::byte> bytes) override {
    const Gpu::Scope scope(*lane_->gpu);
    check(cuMemcpyDtoHAsync(bytes.data(), address_of(port), bytes.size(), own_stream()), "copying");
    wait();
  }

  void download(compile::StorageId storage, std::size_t offset,
                std::span<std::byte> bytes) override {
    const Gpu::Scope scope(*lane_->gpu);
    check(cuMemcpyDtoHAsync(bytes.data(), addresses_[storage] + offset, bytes.size(), own_stream()),
          "copying");
  }

  void upload(compile::StorageId storage, std::size_t offset,
              std::span<const std::byte> bytes) override {
    const Gpu::Scope scope(*lane_->gpu);
    check(cuMemcpyHtoDAsync(addresses_[storage] + offset, bytes.data(), bytes.size(), own_stream()),
          "copying");
  }

  void start(int segment) override {
    const Gpu::Scope scope(*lane_->gpu);
    enqueue(segment, own_stream());
  }

  void finish() override {
    wait();
    throw_faults(*lane_->faults);
  }

  void run(int segment) override {
    start(segment);
    finish();
  }

  std::shared_ptr<runtime::Fence> submit(int segment, std::optional<void*> callers) override {
    const Gpu::Scope scope(*lane_->gpu);
    CUstream stream = callers ? callers_stream(static_cast<CUstream>(*callers)) : own_stream();
    enqueue(segment, stream);
    auto fence = std::make_shared<CudaFence>(lane_, stream);
    if (callers) outside_ = fence;
    return fence;
  }

  void follow(void* stream) override {
    const Gpu::Scope scope(*lane_->gpu);
    put_after(own_stream(), record_event(static_cast<CUstream>(stream)).get());
  }

  void follow(runtime::Fence& fence) override {
    const Gpu::Scope scope(*lane_->gpu);
    put_after(own_stream(), static_cast<CudaFence&>(fence).event());
  }

  void run_timed(int segment, std::span<double> milliseconds) override {
    const Gpu::Scope scope(*lane_->gpu);
    const compile::Segment& steps = module_.program.segments[segment];
    milliseconds = milliseconds.subspan(steps.begin, steps.end - steps.begin);
    std::vector<StreamEvent> marks;
    while (marks.size() <= milliseconds.size()) {
      CUevent event = nullptr;
      check(cuEventCreate(&event, CU_EVENT_DEFAULT), "creating an event");
      marks.emplace_back(event);
    }
    const GraphExec graph = capture(steps, marks);
    check(cuGraphLaunch(graph.get(), own_stream()), "launching a graph");
    finish();
    for (std::size_t step = 0; step < milliseconds.size(); ++step) {
      float elapsed = 0;
      check(cuEventElapsedTime(&elapsed, marks[step].get(), marks[step + 1].get()), "timing");
      milliseconds[step] = elapsed;
    }
  }

 private:
  // These two put further work on a stream after all that this instance has queued on any.

  CUstream own_stream() {
    if (outside_) put_after(lane_->stream->get(), std::exchange(outside_, nullptr)->event());
    return lane_->stream->get();
  }

  CUstream callers_stream(CUstream stream) {
    put_after(stream, outside_ ? outside_->event() : record_event(lane_->stream->get()).get());
    return stream;
  }

  /// `marks`, if any, are recorded around the steps, which then do not overlap.
  void launch_steps(const compile::Segment& steps, CUstream stream,
                    std::span<const StreamEvent> marks = {}) {
    Frame frame{.stream = stream,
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
      frame.overlaps = place > steps.begin && marks.empty() && lane_->gpu->architecture() >= 90;
      frame.place = module_.place_of(place);
      module_.thunks[frame.step]->launch(frame);
    }
    mark(steps.end);
  }

  GraphExec capture(const compile::Segment& steps, std::span<const StreamEvent> marks) {
    return lane_->stream->capture([&] { launch_steps(steps, lane_->stream->get(), marks); });
  }

  void enqueue(int segment, CUstream stream) {
    const compile::Segment& steps = module_.program.segments[segment];
    Binding& binding = bindings_.front();
    if (!binding.is_due[segment]) {
      binding.is_due[segment] = true;
      return launch_steps(steps, stream);
    }
    if (!binding.is_recorded()) forget_oldest(/*recorded=*/true, max_recordings);
    GraphExec& graph = binding.graphs[segment];
    if (!graph) graph = capture(steps, {});
    check(cuGraphLaunch(graph.get(), stream), "launching a graph");
  }

  /// Makes room for another binding of one kind.
  void forget_oldest(bool recorded, std::size_t most) {
    std::size_t count = 0;
    bindings_.remove_if([&](const Binding& binding) {
      return binding.is_recorded() == recorded && ++count >= most;
    });
  }

  const CudaModule& module_;
  std::unique_ptr<DeviceMemory> own_scratch_;
  CUdeviceptr arena_;
  std::vector<CUdeviceptr> addresses_;  ///< By storage id.
  std::shared_ptr<Lane> lane_;
  std::list<Binding> bindings_;         ///< The latest used first.
  std::shared_ptr<CudaFence> outside_;  ///< The latest work, if it is on a stream of the caller's.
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
