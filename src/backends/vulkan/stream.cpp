#include "backends/vulkan/stream.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

namespace warploom::vulkan {
namespace {

constexpr VkFlags shader_stage = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
constexpr VkFlags device_stages = shader_stage | VK_PIPELINE_STAGE_TRANSFER_BIT;
constexpr VkFlags device_writes = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;

void barrier(VkCommandBuffer commands, VkFlags earlier_stages, VkFlags earlier_accesses,
             VkFlags later_stages, VkFlags later_accesses) {
  const VkMemoryBarrier memory{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, earlier_accesses,
                               later_accesses};
  vk().CmdPipelineBarrier(commands, earlier_stages, later_stages, 0, 1, &memory, 0, nullptr, 0,
                          nullptr);
}

}  // namespace

Commands::Commands(const Gpu& gpu)
    : device_(gpu.device()),
      pool_(gpu.create(vk().CreateCommandPool, vk().DestroyCommandPool,
                       {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                        .queueFamilyIndex = gpu.adapter().queue_family},
                       "creating a command buffer")) {
  const VkCommandBufferAllocateInfo info{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                         .commandPool = pool_.get(),
                                         .commandBufferCount = 1};
  check(vk().AllocateCommandBuffers(device_, &info, &buffer_), "creating a command buffer");
}

VkCommandBuffer Commands::begin() {
  check(vk().ResetCommandPool(device_, pool_.get(), 0), "recording commands");
  // A run may be queued again before it has ended.
  const VkCommandBufferBeginInfo info{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                      .flags = VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT};
  check(vk().BeginCommandBuffer(buffer_, &info), "recording commands");
  order_everything();
  return buffer_;
}

void Commands::end() {
  barrier(buffer_, device_stages, device_writes, VK_PIPELINE_STAGE_HOST_BIT,
          VK_ACCESS_HOST_READ_BIT | VK_ACCESS_HOST_WRITE_BIT);
  check(vk().EndCommandBuffer(buffer_), "recording commands");
}

void Commands::order_dispatches() {
  barrier(buffer_, shader_stage, VK_ACCESS_SHADER_WRITE_BIT, shader_stage,
          VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT);
}

void Commands::order_everything() {
  barrier(buffer_, device_stages, device_writes, device_stages,
          device_writes | VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT);
}

Stream::Stream(Gpu& gpu, std::size_t staging_bytes)
    : gpu_(gpu),
      staging_bytes_(std::min<std::size_t>(staging_bytes, gpu.limits().allocation_bytes)),
      commands_(gpu),
      fence_(gpu.make_fence()) {}

void Stream::upload(const Range& to, std::span<const std::byte> bytes) {
  if (is_direct(to)) {
    std::ranges::copy(bytes, to.mapped);
    return;
  }
  for (std::size_t done = 0; done < bytes.size();) {
    const Range staged = reserve(bytes.size() - done);
    std::memcpy(staged.mapped, bytes.data() + done, staged.size);
    copy(staged, to.part(done, staged.size));
    done += staged.size;
  }
}

void Stream::download(const Range& from, std::span<std::byte> bytes) {
  if (is_direct(from)) {
    std::copy_n(from.mapped, bytes.size(), bytes.begin());
    return;
  }
  for (std::size_t done = 0; done < bytes.size();) {
    const Range staged = reserve(bytes.size() - done);
    copy(from.part(done, staged.size), staged);
    downloads_.push_back({staged.mapped, bytes.subspan(done, staged.size)});
    done += staged.size;
  }
}

void Stream::clear(const Range& range) {
  if (is_direct(range)) {
    std::memset(range.mapped, 0, range.size);
    return;
  }
  vk().CmdFillBuffer(next_command(), range.buffer, range.offset, range.size, 0);
}

void Stream::flush(std::span<const Commands> work) {
  VkFence fence = fence_.get();
  staged_bytes_ = 0;
  try {
    if (is_recording_ || !work.empty()) {
      check(vk().ResetFences(gpu_.device(), 1, &fence), "starting a run");
      submit(work, fence);
      check(gpu_.wait(fence), "running");
    }
    if (!queued_.empty()) check(gpu_.wait(queued_.back().fence->get()), "running");
  } catch (...) {
    downloads_.clear();
    throw;
  }
  for (const auto& [staged, bytes] : downloads_) std::memcpy(bytes.data(), staged, bytes.size());
  discard();
}

SharedFence Stream::queue(std::span<const Commands> work) {
  while (!queued_.empty() && gpu_.has_passed(queued_.front().fence->get())) retire_oldest();
  if (spare_.empty()) spare_.emplace_back(gpu_);
  auto fence = std::make_shared<const Owned<VkFence>>(gpu_.make_fence());
  submit(work, fence->get());
  queued_.push_back(
      {fence, std::exchange(commands_, std::move(spare_.back())), std::exchange(held_, {})});
  spare_.pop_back();
  return fence;
}

void Stream::discard() {
  if (!queued_.empty()) gpu_.wait(queued_.back().fence->get());
  while (!queued_.empty()) retire_oldest();
  is_recording_ = false;
  staged_bytes_ = 0;
  downloads_.clear();
  held_.clear();
}

void Stream::submit(std::span<const Commands> work, VkFence fence) {
  std::array<VkCommandBuffer, 2> batch{};
  std::size_t count = 0;
  if (std::exchange(is_recording_, false)) {
    commands_.end();
    batch[count++] = commands_.handle();
  }
  for (const Commands& job : work) {
    batch[count++] = job.handle();
    if (&job != &work.back()) gpu_.submit(std::span(batch).first(std::exchange(count, 0)));
  }
  gpu_.submit(std::span(batch).first(count), fence);
}

void Stream::retire_oldest() {
  spare_.push_back(std::move(queued_.front().copies));
  queued_.pop_front();
}

Range Stream::reserve(std::size_t bytes) {
  if (!staging_) staging_.emplace(gpu_, staging_bytes_, Side::host);
  if (staged_bytes_ > 0 && staged_bytes_ + bytes > staging_bytes_) flush();
  const Range range = staging_->range().part(staged_bytes_, std::min(bytes, staging_bytes_));
  staged_bytes_ += (range.size + 63) / 64 * 64;
  return range;
}

VkCommandBuffer Stream::next_command() {
  if (is_recording_) {
    commands_.order_everything();
  } else {
    commands_.begin();
    is_recording_ = true;
  }
  return commands_.handle();
}

void Stream::copy(const Range& from, const Range& to) {
  const VkBufferCopy region{from.offset, to.offset, from.size};
  vk().CmdCopyBuffer(next_command(), from.buffer, to.buffer, 1, &region);
}

}  // namespace warploom::vulkan
