#include "backends/cuda/module.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "backends/cuda/independence.h"
#include "backends/cuda/stream.h"

namespace warploom::cuda {
namespace {

using Event = Owned<CUevent, cuEventDestroy>;

struct CudaModule final : runtime::Module {
  CudaModule(std::shared_ptr<const Gpu> gpu, const compile::Program& program)
      : gpu(std::move(gpu)), program(program) {}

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
        own_scratch_(scratch != nullptr ? nullptr : std::make_unique<DeviceMemory>(module.gpu, module.program.arena_bytes + module.workspace_bytes())),
        arena_(address_of(scratch != nullptr ? *scratch : *own_scratch_)),
        counters_(module.gpu, counter_count * sizeof(std::int32_t)),
        addresses_(module.weights),
        graphs_(module.program.segments.size()) {
    const Gpu::Scope scope(*module.gpu);
    counters_.clear();
    stream_.emplace();
    // In host memory, so that a run without a fault costs no copy.
    void* faults = nullptr;
    check(cuMemHostAlloc(&faults, sizeof(Faults), CU_MEMHOSTALLOC_DEVICEMAP), "allocating");
    faults_.reset(new (faults) Faults());
    for (std::size_t id = 0; id < addresses_.size(); ++id) {
      const compile::Storage& storage = module.program.storages[id];
      if (storage.kind == compile::StorageKind::scratch) {
        addresses_[id] = arena_ + storage.offset;
      }
    }
  }

  ~CudaInstance() override {
    const Gpu::Scope scope(*module_.gpu);
    cuStreamSynchronize(stream_->get());
    graphs_.clear();
    stream_.reset();
    faults_.reset();
  }

  void bind(std::span<runtime::Memory* const> ports) override {
    const Gpu::Scope scope(*module_.gpu);
    std::ranges::transform(ports, addresses_.begin(), [](auto* port) { return address_of(*port); });
    for (GraphExec& graph : graphs_) graph.reset();
  }

  // The driver has copied pageable memory by the time that the call returns.
  void stage(runtime::Memory& port, std::span<const std::byte> bytes) override {
    const Gpu::Scope scope(*module_.gpu);
    check(cuMemcpyHtoDAsync(address_of(port), bytes.data(), bytes.size(), stream_->get()),
          "copying");
  }

  void wait() override {
    const Gpu::Scope scope(*module_.gpu);
    stream_->wait();
  }

  void fetch(const runtime::Memory& port, std::span<std::byte> bytes) override {
    const Gpu::Scope scope(*module_.gpu);
    check(cuMemcpyDtoHAsync(bytes.data(), address_of(port), bytes.size(), stream_->get()),
          "copying");
    wait();
  }

  void download(compile::StorageId storage, std::size_t offset,
                std::span<std::byte> bytes) override {
    const Gpu::Scope scope(*module_.gpu);
    check(
        cuMemcpyDtoHAsync(bytes.data(), addresses_[storage] + offset, bytes.size(), stream_->get()),
        "copying");
  }

  void upload(compile::StorageId storage, std::size_t offset,
              std::span<const std::byte> bytes) override {
    const Gpu::Scope scope(*module_.gpu);
    check(
        cuMemcpyHtoDAsync(addresses_[storage] + offset, bytes.data(), bytes.size(), stream_->get()),
        "copying");
  }

  void run(int segment) override {
    const Gpu::Scope scope(*module_.gpu);
    if (!graphs_[segment]) graphs_[segment] = capture(module_.program.segments[segment], {});
    replay(graphs_[segment]);
  }

  void run_timed(int segment, std::span<double> milliseconds) override {
    const Gpu::Scope scope(*module_.gpu);
    const compile::Segment& steps = module_.program.segments[segment];
    milliseconds = milliseconds.subspan(steps.begin, steps.end - steps.begin);
    std::vector<Event> marks;
    while (marks.size() <= milliseconds.size()) {
      CUevent event = nullptr;
      check(cuEventCreate(&event, CU_EVENT_DEFAULT), "creating an event");
      marks.emplace_back(event);
    }
    replay(capture(steps, marks));
    for (std::size_t step = 0; step < milliseconds.size(); ++step) {
      float elapsed = 0;
      check(cuEventElapsedTime(&elapsed, marks[step].get(), marks[step + 1].get()), "timing");
      milliseconds[step] = elapsed;
    }
  }

 private:
  /// `marks`, if any, are recorded around the steps, which then do not overlap.
  void launch_steps(const compile::Segment& steps, std::span<const Event> marks) {
    Frame frame{.stream = stream_->get(),
                .storages = addresses_,
                .workspace = arena_ + module_.program.arena_bytes,
                .counters = counters_.address()};
    check(cuMemHostGetDevicePointer(&frame.faults, faults_.get(), 0), "mapping memory");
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

  GraphExec capture(const compile::Segment& steps, std::span<const Event> marks) {
    return stream_->capture([&] { launch_steps(steps, marks); });
  }

  void replay(const GraphExec& graph) {
    stream_->replay(graph);
    const Faults faults = std::exchange(*faults_, {});
    if (faults.overflow != 0) throw runtime::RangeFault{};
    if (faults.bad_index != 0) throw runtime::IndexFault{faults.bad_index - 1};
  }

  const CudaModule& module_;
  std::unique_ptr<DeviceMemory> own_scratch_;
  CUdeviceptr arena_;
  DeviceMemory counters_;
  std::vector<CUdeviceptr> addresses_;  ///< By storage id.
  std::optional<Stream> stream_;
  Owned<Faults*, cuMemFreeHost> faults_;
  std::vector<GraphExec> graphs_;  ///< By segment.
};

std::unique_ptr<runtime::Instance> CudaModule::instantiate() const {
  return std::make_unique<CudaInstance>(*this, nullptr);
}

std::unique_ptr<runtime::Instance> CudaModule::instantiate_in(runtime::Memory& scratch) const {
  return std::make_unique<CudaInstance>(*this, &scratch);
}

}  // namespace

std::unique_ptr<runtime::Module> make_module(std::shared_ptr<const Gpu> gpu,
                                             const compile::Program& program,
                                             std::span<runtime::Memory* const> weights,
                                             std::vector<std::unique_ptr<Thunk>> thunks) {
  auto module = std::make_unique<CudaModule>(std::move(gpu), program);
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
