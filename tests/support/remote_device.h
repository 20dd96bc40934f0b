#pragma once

// A stand-in for a discrete GPU.

#include <functional>
#include <utility>

#include "base/host_block.h"
#include "runtime/device_state.h"
#include "support/speech.h"

namespace warploom::test {

struct Traffic {
  std::size_t downloaded = 0, uploaded = 0;
  int waits = 0;
};

/// Like a discrete GPU's, its memory cannot be mapped, and downloads finish only when waited for.
struct RemoteInstance final : runtime::Instance {
  RemoteInstance(std::unique_ptr<runtime::Instance> inner, Traffic& traffic)
      : inner(std::move(inner)), traffic(traffic) {}

  void bind(std::span<runtime::Memory* const> ports) override { inner->bind(ports); }
  void run(int segment) override { inner->run(segment); }
  void run_timed(int segment, std::span<double> times) override {
    inner->run_timed(segment, times);
  }

  void download(compile::StorageId storage, std::size_t offset,
                std::span<std::byte> bytes) override {
    traffic.downloaded += bytes.size();
    pending.emplace_back([=, this] { inner->download(storage, offset, bytes); });
  }
  void upload(compile::StorageId storage, std::size_t offset,
              std::span<const std::byte> bytes) override {
    traffic.uploaded += bytes.size();
    inner->upload(storage, offset, bytes);
  }
  void wait() override {
    ++traffic.waits;
    for (const auto& copy : std::exchange(pending, {})) copy();
  }

  std::unique_ptr<runtime::Instance> inner;
  Traffic& traffic;
  std::vector<std::function<void()>> pending;
};

struct RemoteModule final : runtime::Module {
  RemoteModule(std::unique_ptr<runtime::Module> inner, Traffic& traffic)
      : inner(std::move(inner)), traffic(traffic) {}
  std::size_t workspace_bytes() const override { return inner->workspace_bytes(); }
  std::unique_ptr<runtime::Instance> instantiate() const override {
    return std::make_unique<RemoteInstance>(inner->instantiate(), traffic);
  }

  std::unique_ptr<runtime::Module> inner;
  Traffic& traffic;
};

/// The CPU in disguise. It holds its weights unpacked, so the host must pack its own.
struct RemoteBackend final : runtime::Backend {
  RemoteBackend(Traffic& traffic, compile::Choosing choice) : traffic(traffic), choice(choice) {}

  bool prefers_half() const override { return false; }
  bool mixes_operand_types() const override { return true; }
  compile::Choosing choosing() const override { return choice; }
  bool packs_weights() const override { return false; }
  bool accepts_attention(std::int64_t /*d*/, std::int64_t /*e*/, bool /*is_paged*/) const override {
    return true;
  }
  bool accepts(const compile::MatmulKernel& kernel,
               const compile::Program& program) const override {
    return !is_quantised(kernel.rhs.dtype) && cpu->accepts(kernel, program);
  }
  bool runs(const compile::Kernel& /*step*/, const compile::Program& /*program*/) const override {
    return true;
  }
  std::string implementation(const compile::Kernel& /*step*/,
                             const compile::Program& /*program*/) const override {
    return "remote";
  }
  const DeviceInfo& info() const override { return about; }
  std::size_t free_bytes() const override { return cpu->free_bytes(); }
  std::shared_ptr<runtime::Memory> allocate(std::size_t bytes) override {
    return cpu->allocate(bytes);
  }
  std::shared_ptr<std::byte> allocate_pinned(std::size_t bytes) override {
    const auto block = std::make_shared<HostBlock>(bytes);
    return {block, block->data()};
  }
  std::shared_ptr<runtime::Memory> load_weight(const Array& weight,
                                               compile::WeightForm form) override {
    return cpu->load_weight(weight, form);
  }
  std::unique_ptr<runtime::Module> load(const compile::Program& program,
                                        std::span<runtime::Memory* const> weights) override {
    return std::make_unique<RemoteModule>(cpu->load(program, weights), traffic);
  }

  std::unique_ptr<runtime::Backend> cpu = runtime::open_cpu_backend({});
  DeviceInfo about{.name = "remote"};
  Traffic& traffic;
  compile::Choosing choice;
};

inline Device remote_device(Traffic& traffic, const DeviceOptions& options = {},
                            compile::Choosing choice = compile::Choosing::batches) {
  return Device(std::make_shared<runtime::DeviceState>(
      std::make_unique<RemoteBackend>(traffic, choice), options));
}

inline std::vector<std::string> devices_and_remote() {
  std::vector<std::string> names = usable_devices();
  names.emplace_back("remote");
  return names;
}

}  // namespace warploom::test
