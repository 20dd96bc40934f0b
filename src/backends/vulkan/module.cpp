#include "backends/vulkan/module.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "backends/vulkan/submissions.h"
#include "base/arithmetic.h"
#include "base/fail.h"
#include "compile/barriers.h"
#include "compile/report.h"
#include "ir/codebook_formats.h"

namespace warploom::vulkan {
namespace {

using compile::StorageId;

struct Dispatch {
  Shader shader;  ///< Without its source.
  VkPipeline pipeline = nullptr;
  std::size_t first_entry = 0;  ///< Of its further operands, in the instance's table.
};

/// About as many arithmetic operations as take the time that a step does.
double operations_of(const compile::Kernel& step) {
  constexpr double per_byte = 16, per_instruction = 8;
  const compile::Cost cost = compile::cost_of(step);
  double operations = cost.flops + per_byte * cost.bytes;
  if (const auto* region = std::get_if<compile::RegionKernel>(&step)) {
    for (const compile::Instr& instr : region->expr.instrs) {
      operations += per_instruction * static_cast<double>(region->expr.rows * instr.width);
    }
  }
  return operations;
}

class VulkanFence final : public runtime::Fence {
 public:
  VulkanFence(std::shared_ptr<Lane> lane, SharedFence fence)
      : lane_(std::move(lane)), fence_(std::move(fence)) {}

  bool is_done() const override { return lane_->heap->gpu().has_passed(fence_->get()); }

  void wait() override {
    check(lane_->heap->gpu().wait(fence_->get()), "running");
    lane_->throw_faults();
  }

 private:
  std::shared_ptr<Lane> lane_;
  SharedFence fence_;
};

/// A segment's commands, and the ports whose addresses are in them.
struct Recording {
  std::vector<Commands> jobs;
  std::vector<std::shared_ptr<const void>> ports;
};

struct VulkanModule final : runtime::Module {
  VulkanModule(std::shared_ptr<Heap> heap, Lanes lanes, const compile::Program& program)
      : heap(std::move(heap)), lanes(std::move(lanes)), program(program) {}

  std::size_t workspace_bytes() const override { return workspace; }
  std::unique_ptr<runtime::Instance> instantiate() const override;

  std::shared_ptr<Heap> heap;
  Lanes lanes;
  const compile::Program& program;
  VkPipelineLayout layout = nullptr;
  std::vector<DeviceMemory*> weights;        ///< By storage id.
  std::vector<std::vector<Dispatch>> steps;  ///< Empty on the host.
  std::vector<bool> waits;                   ///< By step: it has a barrier before it.
  std::optional<DeviceMemory> codebooks;     ///< If a shader reads them.
  std::size_t workspace = 0;
  std::size_t table_entries = 0;
};

class VulkanInstance final : public runtime::Instance {
 public:
  explicit VulkanInstance(const VulkanModule& module)
      : module_(module),
        gpu_(module.heap->gpu()),
        arena_(module.heap, module.program.arena_bytes),
        workspace_(module.heap, module.workspace),
        table_(module.heap, module.table_entries * sizeof(VkDeviceAddress)),
        memories_(module.weights),
        recorded_(module.program.segments.size()),
        lane_(module.lanes.take(module.heap)),
        stream_(lane_->stream) {
    lane_->reported() = {};
    for (std::size_t id = 0; id < memories_.size(); ++id) {
      if (is_scratch(static_cast<StorageId>(id))) memories_[id] = &arena_;
    }
  }

  ~VulkanInstance() override { stream_.discard(); }

  void bind(std::span<runtime::Memory* const> ports) override {
    std::ranges::transform(ports, memories_.begin(),
                           [](auto* port) { return static_cast<DeviceMemory*>(port); });
    std::ranges::fill(recorded_, nullptr);
    fill_table();
  }

  void stage(runtime::Memory& port, std::span<const std::byte> bytes) override {
    auto& memory = static_cast<DeviceMemory&>(port);
    memory.upload(stream_, 0, bytes);
    // The port may be replaced while its bytes still wait in the stream.
    stream_.hold(memory.hold());
  }

  void fetch(const runtime::Memory& port, std::span<std::byte> bytes) override {
    static_cast<const DeviceMemory&>(port).download(stream_, 0, bytes);
    wait();
  }

  void wait() override { stream_.flush(); }

  std::byte* map(StorageId storage) override {
    const Range page = memories_[storage]->page_from(start_of(storage));
    return page.size >= module_.program.storages[storage].type.bytes() ? page.mapped : nullptr;
  }

  void download(StorageId storage, std::size_t offset, std::span<std::byte> bytes) override {
    memories_[storage]->download(stream_, start_of(storage) + offset, bytes);
  }

  void upload(StorageId storage, std::size_t offset, std::span<const std::byte> bytes) override {
    memories_[storage]->upload(stream_, start_of(storage) + offset, bytes);
  }

  void run(int segment) override { finish(recording_of(segment)->jobs); }

  std::shared_ptr<runtime::Fence> submit(int segment, std::optional<void*> /*stream*/) override {
    stream_.hold(recording_of(segment));
    return std::make_shared<VulkanFence>(lane_, stream_.queue(recorded_[segment]->jobs));
  }

  void run_timed(int segment, std::span<double> milliseconds) override {
    const Adapter& adapter = gpu_.adapter();
    if (adapter.timestamp_bits == 0) {
      fail(ErrorKind::unsupported, "{} cannot time its kernels", adapter.info.name);
    }
    const compile::Segment& steps = module_.program.segments[segment];
    std::vector<std::uint64_t> ticks(steps.end - steps.begin + 1);
    const auto count = static_cast<std::uint32_t>(ticks.size());
    const auto marks = gpu_.create(vk().CreateQueryPool, vk().DestroyQueryPool,
                                   {.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                    .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                    .queryCount = count},
                                   "timing");
    finish(record(steps, marks.get()));
    check(vk().GetQueryPoolResults(gpu_.device(), marks.get(), 0, count, count * sizeof ticks[0],
                                   ticks.data(), sizeof ticks[0],
                                   VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
          "timing");
    const std::uint64_t valid = ~std::uint64_t{0} >> (64 - adapter.timestamp_bits);
    for (std::size_t i = 1; i < ticks.size(); ++i) {
      const auto elapsed = static_cast<double>((ticks[i] - ticks[i - 1]) & valid);
      milliseconds[steps.begin + i - 1] = elapsed * adapter.nanoseconds_per_tick / 1e6;
    }
  }

 private:
  bool is_scratch(StorageId storage) const {
    return module_.program.storages[storage].kind == compile::StorageKind::scratch;
  }

  std::size_t start_of(StorageId storage) const {
    return is_scratch(storage) ? module_.program.storages[storage].offset : 0;
  }

  VkDeviceAddress address_of(const Operand& operand) const {
    if (operand.size) return static_cast<VkDeviceAddress>(*operand.size);
    return base_of(operand) + operand.offset;
  }

  VkDeviceAddress base_of(const Operand& operand) const {
    if (operand.is_codebooks) return module_.codebooks.value().page_from(0).address;
    if (operand.storage == compile::no_storage) return workspace_.page_from(0).address;
    const DeviceMemory& memory = *memories_[operand.storage];
    if (operand.is_paged) return memory.page_table();
    return memory.page_from(start_of(operand.storage)).address;
  }

  void fill_table() {
    std::vector<VkDeviceAddress> entries;
    for (const std::vector<Dispatch>& step : module_.steps) {
      for (const Dispatch& dispatch : step) {
        const std::vector<Operand>& operands = dispatch.shader.operands;
        for (std::size_t i = Arguments::inline_operands; i < operands.size(); ++i) {
          entries.push_back(address_of(operands[i]));
        }
      }
    }
    table_.upload(stream_, 0, std::as_bytes(std::span(entries)));
  }

  void record(VkCommandBuffer buffer, const Dispatch& dispatch, int step,
              const GroupRange& groups) const {
    const Shader& shader = dispatch.shader;
    Arguments arguments{.faults = lane_->faults.range().address,
                        .step = static_cast<std::uint32_t>(step),
                        .first_group = static_cast<std::uint32_t>(groups.begin),
                        .end_group = static_cast<std::uint32_t>(groups.end),
                        .rows = static_cast<std::uint64_t>(shader.rows)};
    if (shader.operands.size() > Arguments::inline_operands) {
      arguments.more_operands =
          table_.page_from(0).address + dispatch.first_entry * sizeof(VkDeviceAddress);
    }
    for (std::size_t i = 0; i < std::min(shader.operands.size(), Arguments::inline_operands); ++i) {
      arguments.operands[i] = address_of(shader.operands[i]);
    }
    vk().CmdBindPipeline(buffer, VK_PIPELINE_BIND_POINT_COMPUTE, dispatch.pipeline);
    vk().CmdPushConstants(buffer, module_.layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof arguments,
                          &arguments);
    const std::int64_t count = groups.end - groups.begin;
    const std::int64_t down = ceil_div(count, gpu_.limits().groups_across);
    vk().CmdDispatch(buffer, ceil_div(count, down), down, 1);
  }

  /// `marks`, if any, take the time around the steps, which then do not overlap.
  std::vector<Commands> record(const compile::Segment& steps, VkQueryPool marks) const {
    std::vector<std::pair<int, const Dispatch*>> dispatches;
    std::vector<DispatchWork> work;
    for (int step = steps.begin; step < steps.end; ++step) {
      for (const Dispatch& dispatch : module_.steps[step]) {
        dispatches.emplace_back(step, &dispatch);
        // Any later dispatch of a step only merges results.
        const bool is_first = &dispatch == module_.steps[step].data();
        work.push_back(
            {dispatch.shader.groups, is_first ? operations_of(module_.program.steps[step]) : 0});
      }
    }
    std::vector<Commands> jobs;
    for (const Submission& submission : plan_submissions(work, gpu_.limits().submission_work)) {
      Commands& commands = jobs.emplace_back(gpu_);
      VkCommandBuffer buffer = commands.begin();
      const auto mark = [&](int step) {
        vk().CmdWriteTimestamp(buffer, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, marks,
                               step - steps.begin);
      };
      if (marks != nullptr && jobs.size() == 1) {
        vk().CmdResetQueryPool(buffer, marks, 0, steps.end - steps.begin + 1);
        mark(steps.begin);
      }
      for (const GroupRange& groups : submission) {
        const auto [step, dispatch] = dispatches[groups.dispatch];
        const std::vector<Dispatch>& of_step = module_.steps[step];
        if (module_.waits[step] || marks != nullptr || dispatch != &of_step.front()) {
          commands.order_dispatches();
        }
        record(buffer, *dispatch, step, groups);
        const bool ends_step = dispatch == &of_step.back() && groups.end == dispatch->shader.groups;
        if (marks != nullptr && ends_step) mark(step + 1);
      }
      commands.end();
    }
    return jobs;
  }

  const std::shared_ptr<Recording>& recording_of(int segment) {
    if (recorded_[segment]) return recorded_[segment];
    Recording made{record(module_.program.segments[segment], nullptr)};
    for (std::size_t id = 0; id < memories_.size(); ++id) {
      if (module_.program.storages[id].is_port()) made.ports.push_back(memories_[id]->hold());
    }
    return recorded_[segment] = std::make_shared<Recording>(std::move(made));
  }

  void finish(std::span<const Commands> work) {
    stream_.flush(work);
    lane_->throw_faults();
  }

  const VulkanModule& module_;
  Gpu& gpu_;
  DeviceMemory arena_, workspace_, table_;
  std::vector<DeviceMemory*> memories_;               ///< By storage id.
  std::vector<std::shared_ptr<Recording>> recorded_;  ///< By segment.
  std::shared_ptr<Lane> lane_;
  Stream& stream_;
};

std::unique_ptr<runtime::Instance> VulkanModule::instantiate() const {
  return std::make_unique<VulkanInstance>(*this);
}

Dispatch plan_dispatch(Shader shader, VkPipeline pipeline, VulkanModule& module) {
  const Limits& limits = module.heap->gpu().limits();
  const std::int64_t down = ceil_div(shader.groups, limits.groups_across);
  if (down > limits.groups_down || shader.groups > std::numeric_limits<std::int32_t>::max()) {
    fail(ErrorKind::unsupported, "a kernel needs {} workgroups, more than a Vulkan dispatch holds",
         shader.groups);
  }
  const std::size_t first_entry = module.table_entries;
  module.table_entries +=
      std::max(shader.operands.size(), Arguments::inline_operands) - Arguments::inline_operands;
  module.workspace = std::max(module.workspace, shader.workspace_bytes);
  if (!module.codebooks && std::ranges::any_of(shader.operands, &Operand::is_codebooks)) {
    const auto bytes = std::as_bytes(std::span(ir::blocks::codebooks));
    module.codebooks.emplace(module.heap, bytes.size()).write(bytes);
  }
  shader.source = std::string();
  return {std::move(shader), pipeline, first_entry};
}

}  // namespace

void Lane::throw_faults() const {
  const Faults found = std::exchange(reported(), {});
  if (found.overflow != 0) throw runtime::RangeFault{};
  if (found.bad_index != 0) throw runtime::IndexFault{static_cast<int>(found.bad_index - 1)};
}

std::unique_ptr<runtime::Module> make_module(std::shared_ptr<Heap> heap, Lanes lanes,
                                             Pipelines& pipelines, const compile::Program& program,
                                             std::span<runtime::Memory* const> weights,
                                             std::vector<std::vector<Shader>> shaders) {
  auto module = std::make_unique<VulkanModule>(std::move(heap), std::move(lanes), program);
  module->layout = pipelines.layout();
  for (runtime::Memory* weight : weights) {
    module->weights.push_back(static_cast<DeviceMemory*>(weight));
  }
  std::vector<std::string_view> sources;
  for (const std::vector<Shader>& step : shaders) {
    for (const Shader& shader : step) sources.push_back(shader.source);
  }
  const std::vector<VkPipeline> built = pipelines.get(sources);
  auto next = built.begin();
  module->waits = compile::find_barriers(program);
  for (std::size_t step = 0; step < shaders.size(); ++step) {
    module->steps.emplace_back();
    for (Shader& shader : shaders[step]) {
      // All steps have the one workspace.
      if (shader.workspace_bytes > 0) module->waits[step] = true;
      module->steps.back().push_back(plan_dispatch(std::move(shader), *next++, *module));
    }
  }
  if (Paging(module->heap->gpu().limits())
          .is_paged(module->table_entries * sizeof(VkDeviceAddress))) {
    fail(ErrorKind::unsupported, "the graph has more operands than one allocation can list");
  }
  return module;
}

}  // namespace warploom::vulkan
