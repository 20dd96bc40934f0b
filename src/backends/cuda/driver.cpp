#include "backends/cuda/driver.h"

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "base/parse.h"

namespace warploom::cuda {
namespace {

// The kernels use bf16 tensor-core instructions.
constexpr int oldest_architecture = 80;
constexpr int least_shared_memory_bytes = 99 << 10;  // Of sm_86 and sm_89.

CUdevice device_at(int index) {
  const int count = device_count();
  if (index >= count) fail(ErrorKind::device, "this machine has {} CUDA device(s)", count);
  CUdevice device = 0;
  check(cuDeviceGet(&device, index), "opening the device");
  return device;
}

int attribute(CUdevice device, CUdevice_attribute which) {
  int value = 0;
  check(cuDeviceGetAttribute(&value, which, device), "querying the device");
  return value;
}

int architecture_of(CUdevice device) {
  return 10 * attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
         attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
}

}  // namespace

void check(CUresult result, std::string_view action) {
  if (result == CUDA_SUCCESS) return;
  const char* text = nullptr;
  cuGetErrorString(result, &text);
  fail(result == CUDA_ERROR_OUT_OF_MEMORY ? ErrorKind::out_of_memory : ErrorKind::device,
       "CUDA error {} while {}: {}", static_cast<int>(result), action,
       text != nullptr ? text : "no description");
}

void finish_copy(CUresult started) {
  check(started, "copying");
  check(cuStreamSynchronize(CU_STREAM_PER_THREAD), "copying");
}

int device_count() {
  check(cuInit(0), "starting the driver");
  int version = 0, count = 0;
  check(cuDriverGetVersion(&version), "starting the driver");
  if (version / 1000 < CUDA_VERSION / 1000) {
    fail(ErrorKind::device,
         "the NVIDIA driver supports CUDA {}, and this build needs {}; update it", version / 1000,
         CUDA_VERSION / 1000);
  }
  check(cuDeviceGetCount(&count), "counting devices");
  if (count == 0) fail(ErrorKind::device, "the NVIDIA driver finds no device");
  return count;
}

DeviceInfo describe_device(int index) {
  const CUdevice device = device_at(index);
  std::array<char, 256> name{};
  check(cuDeviceGetName(name.data(), name.size(), device), "querying the device");
  const int architecture = architecture_of(device);
  DeviceInfo info{.name = fmt::format("cuda:{}", index),
                  .description = fmt::format("{}, sm_{}", name.data(), architecture),
                  .available = architecture >= oldest_architecture};
  if (!info.available)
    info.description += fmt::format(", is older than sm_{}", oldest_architecture);
  check(cuDeviceTotalMem(&info.memory_bytes, device), "querying the device");
  return info;
}

Gpu::Gpu(int index)
    : info_(describe_device(index)),
      device_(device_at(index)),
      architecture_(architecture_of(device_)),
      multiprocessors_(attribute(device_, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)),
      shared_memory_bytes_(
          attribute(device_, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)) {
  if (!info_.available) throw Error(ErrorKind::device, info_.description);
  if (const char* wanted = std::getenv("WARPLOOM_CUDA_ARCHITECTURE")) {
    const std::int64_t older = parse_count(wanted).value_or(0);
    if (older < oldest_architecture || older > architecture_) {
      reject("WARPLOOM_CUDA_ARCHITECTURE is '{}', and must be from {} to this card's {}", wanted,
             oldest_architecture, architecture_);
    }
    poses_as_older_ = older < architecture_;
    if (poses_as_older_ && older == 90) {
      reject("WARPLOOM_CUDA_ARCHITECTURE is 90, but Hopper's kernels run on no later card; use 89");
    }
    architecture_ = static_cast<int>(older);
    if (poses_as_older_) shared_memory_bytes_ = least_shared_memory_bytes;
  }
  check(cuDevicePrimaryCtxRetain(&context_, device_), "opening the device");
}

Gpu::~Gpu() { cuDevicePrimaryCtxRelease(device_); }

std::size_t Gpu::free_bytes() const {
  const Scope scope(*this);
  std::size_t free = 0, total = 0;
  check(cuMemGetInfo(&free, &total), "querying the device");
  return free;
}

DeviceMemory::DeviceMemory(std::shared_ptr<const Gpu> gpu, std::size_t bytes)
    : gpu_(std::move(gpu)), size_(bytes) {
  const Gpu::Scope scope(*gpu_);
  const CUresult result = cuMemAlloc(&address_, std::max<std::size_t>(bytes, 1));
  if (std::size_t free = 0, total = 0;
      result == CUDA_ERROR_OUT_OF_MEMORY && cuMemGetInfo(&free, &total) == CUDA_SUCCESS) {
    fail(ErrorKind::out_of_memory, "{} cannot allocate {} bytes: {} of its {} are free",
         gpu_->info().name, bytes, free, total);
  }
  check(result, "allocating");
}

DeviceMemory::DeviceMemory(std::shared_ptr<const Gpu> gpu, void* borrowed, std::size_t bytes)
    : gpu_(std::move(gpu)),
      address_(reinterpret_cast<CUdeviceptr>(borrowed)),
      size_(bytes),
      is_borrowed_(true) {
  const Gpu::Scope scope(*gpu_);
  if (address_ % 256 != 0) reject("address {} is not a multiple of 256", borrowed);
  for (const CUdeviceptr end : {address_, address_ + std::max<std::size_t>(bytes, 1) - 1}) {
    int index = -1;
    if (cuPointerGetAttribute(&index, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, end) != CUDA_SUCCESS ||
        fmt::format("cuda:{}", index) != gpu_->info().name) {
      reject("the {} bytes at {} are not memory of {}", bytes, borrowed, gpu_->info().name);
    }
  }
}

void* DeviceMemory::pointer() const { return as_pointer(address_); }

DeviceMemory::~DeviceMemory() {
  if (is_borrowed_) return;
  const Gpu::Scope scope(*gpu_);
  cuMemFree(address_);
}

void DeviceMemory::write(std::span<const std::byte> bytes) {
  const Gpu::Scope scope(*gpu_);
  finish_copy(cuMemcpyHtoDAsync(address_, bytes.data(), bytes.size(), CU_STREAM_PER_THREAD));
}

void DeviceMemory::read(std::span<std::byte> bytes) const {
  const Gpu::Scope scope(*gpu_);
  finish_copy(cuMemcpyDtoHAsync(bytes.data(), address_, bytes.size(), CU_STREAM_PER_THREAD));
}

void DeviceMemory::clear() {
  const Gpu::Scope scope(*gpu_);
  finish_copy(cuMemsetD8Async(address_, 0, size_, CU_STREAM_PER_THREAD));
}

}  // namespace warploom::cuda
