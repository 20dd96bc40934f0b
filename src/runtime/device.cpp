#include "warploom/device.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>

#include "base/fail.h"
#include "base/machine.h"
#include "base/shared_library.h"
#include "runtime/device_state.h"
#include "runtime/plugins.h"

namespace warploom {
namespace {

using namespace runtime;

std::vector<DeviceInfo> devices_of(std::string_view plugin) {
  try {
    return load_plugin(plugin).list_devices();
  } catch (const Error& error) {
    return {{.name = std::string(plugin), .description = error.what(), .available = false}};
  }
}

/// A machine with NVIDIA's driver is meant to use it, and must not lose that to a missing library
/// unawares.
void report_unusable_cuda(const Reporter& reporter) {
  try {
    load_plugin("cuda");
  } catch (const Error& error) {
    if (!SharedLibrary("libcuda.so.1")) return;
    reporter.warn(fmt::format("there is an NVIDIA driver, but {}", error.what()));
  }
}

std::string best_device(const Reporter& reporter) {
  report_unusable_cuda(reporter);
  for (const std::string_view plugin : plugin_names) {
    // Asking Vulkan loads all its drivers, and Mesa's software one then keeps 50 MB for good.
    if (plugin == "vulkan" && !may_have_gpu()) continue;
    for (const DeviceInfo& device : devices_of(plugin)) {
      if (device.available && !device.emulated) return device.name;
    }
  }
  return "cpu";
}

std::unique_ptr<Backend> open_backend(std::string_view name, const DeviceOptions& options) {
  if (options.threads < 0)
    reject("the number of threads is {}; use 0 for automatic", options.threads);
  if (name == "auto") return open_backend(best_device(options.reporter), options);
  if (name == "cpu") return open_cpu_backend(options);

  const std::string_view plugin = name.substr(0, name.find(':'));
  const std::string_view digits = plugin == name ? "0" : name.substr(plugin.size() + 1);
  int index = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), index);
  if (std::ranges::find(plugin_names, plugin) == plugin_names.end() || error != std::errc() ||
      end != digits.data() + digits.size() || index < 0) {
    reject("unknown device '{}'; use auto, cpu, cuda[:N] or vulkan[:N]", name);
  }
  try {
    return load_plugin(plugin).open(index, options);
  } catch (const Error& cause) {
    fail(cause.kind(), "device '{}' is not available: {}", name, cause.what());
  }
}

}  // namespace

std::vector<DeviceInfo> list_devices() {
  std::vector<DeviceInfo> devices{open_cpu_backend({})->info()};
  for (const std::string_view plugin : plugin_names) {
    std::ranges::move(devices_of(plugin), std::back_inserter(devices));
  }
  return devices;
}

Device::Device(std::string_view name, const DeviceOptions& options)
    : state_(std::make_shared<DeviceState>(open_backend(name, options), options)) {}

const DeviceInfo& Device::info() const { return state_->info; }

std::size_t Device::free_memory() const { return state_->memory.free_bytes(); }

DeviceState::DeviceState(std::unique_ptr<Backend> opened, const DeviceOptions& options)
    : options(options),
      backend(std::move(opened)),
      info(backend->info()),
      memory(*backend, options.gpu_memory),
      weights(
          *backend, memory, [this]() -> Backend& { return *host().backend; }, options),
      programs(options.cache, Reporter()) {
  if (options.gpu_memory != 0 && !backend->is_host())
    info.memory_bytes = std::min(info.memory_bytes, options.gpu_memory);
}

DeviceState& DeviceState::host() {
  if (backend->is_host()) return *this;
  std::call_once(host_opened_, [&] {
    // A driver in software needs the cores itself.
    host_ = std::make_unique<DeviceState>(
        info.emulated ? open_cpu_backend(options) : open_cpu_beside_gpu(options), options);
  });
  return *host_;
}

Buffer::Buffer(const Device& device, TensorType type)
    : type_(std::move(type)),
      device_(device.info().name),
      memory_(device.state().memory.allocate(
          type_.bytes(), [&] { return device.state().backend->allocate(type_.bytes()); })) {}

Buffer::Buffer(const Device& device, const Array& contents) : Buffer(device, contents.type()) {
  write(contents);
}

Buffer Buffer::borrow(const Device& device, TensorType type, void* address,
                      std::shared_ptr<void> owner) {
  if (is_quantised(type.dtype)) reject("a buffer cannot borrow {} values", to_string(type.dtype));
  if (address == nullptr || reinterpret_cast<std::uintptr_t>(address) % size_of(type.dtype) != 0) {
    reject("a {} buffer cannot start at address {}", to_string(type), address);
  }
  struct Loan {
    std::shared_ptr<void> owner;
    std::shared_ptr<Memory> memory;
  };
  const auto loan = std::make_shared<Loan>(
      Loan{std::move(owner), device.state().backend->borrow(address, type.bytes())});
  if (!loan->memory) {
    fail(ErrorKind::unsupported, "{} cannot use memory by its address; copy it into a buffer",
         device.info().name);
  }
  Buffer buffer;
  buffer.type_ = std::move(type);
  buffer.device_ = device.info().name;
  buffer.memory_ = std::shared_ptr<Memory>(loan, loan->memory.get());
  return buffer;
}

void* Buffer::address() const { return memory().pointer(); }

void Buffer::write(const Array& contents) {
  if (contents.type() != type_) {
    reject("cannot write a {} array to a {} buffer", to_string(contents.type()), to_string(type_));
  }
  memory().write(contents.bytes());
}

Array Buffer::read() const {
  Array contents(type_.dtype, type_.shape);
  memory().read(contents.mutable_bytes());
  return contents;
}

void Buffer::write_bytes(DType dtype, std::span<const std::byte> bytes) {
  require_room(dtype, bytes.size());
  memory().write(bytes);
}

void Buffer::read_bytes(DType dtype, std::span<std::byte> bytes) const {
  require_room(dtype, bytes.size());
  memory().read(bytes);
}

void Buffer::require_room(DType dtype, std::size_t bytes) const {
  if (dtype == type_.dtype && bytes <= type_.bytes()) return;
  reject("a {} buffer does not hold {} values of {}", to_string(type_), bytes / size_of(dtype),
         to_string(dtype));
}

Memory& Buffer::memory() const {
  if (!memory_) reject("the buffer is empty: it was default-constructed or moved from");
  return *memory_;
}

}  // namespace warploom
