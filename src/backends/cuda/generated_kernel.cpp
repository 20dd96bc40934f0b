#include "backends/cuda/generated_kernel.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cctype>
#include <limits>

#include "backends/gpu_common/source_text.h"
#include "base/fail.h"

namespace warploom::cuda {
namespace {

/// Must match `Args` in kernels/prelude.cuh, where the operands' addresses and sizes follow.
struct ArgsHeader {
  CUdeviceptr workspace, counters, faults;
  std::int32_t step;
  Place place;
  std::int64_t rows;
};

class GeneratedThunk final : public Thunk {
 public:
  GeneratedThunk(GeneratedKernel kernel, CUfunction function)
      : kernel_(std::move(kernel)), function_(function) {
    kernel_.source = {};
    if (kernel_.blocks > std::numeric_limits<std::int32_t>::max()) {
      fail(ErrorKind::unsupported, "a {} kernel needs {} blocks, more than a CUDA grid holds",
           kernel_.name, kernel_.blocks);
    }
  }

  std::size_t workspace_bytes() const override { return kernel_.workspace_bytes; }

  bool orders_itself() const override { return kernel_.may_start_early; }

  void launch(const Frame& frame) const override {
    const auto header = std::bit_cast<std::array<CUdeviceptr, sizeof(ArgsHeader) / 8>>(ArgsHeader{
        frame.workspace, frame.counters, frame.faults, frame.step, frame.place, kernel_.rows});
    std::vector<CUdeviceptr> args(header.begin(), header.end());
    for (const compile::View& operand : kernel_.operands) args.push_back(frame.address(operand));
    args.insert(args.end(), kernel_.sizes.begin(), kernel_.sizes.end());
    args.push_back(0);
    std::vector<CUtensorMap> maps(kernel_.tensor_maps.size());
    for (std::size_t i = 0; i < maps.size(); ++i) maps[i] = kernel_.tensor_maps[i].encode(frame);
    std::vector<void*> parameters{args.data()};
    for (CUtensorMap& map : maps) parameters.push_back(&map);

    CUlaunchAttribute overlap{.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
    overlap.value.programmaticStreamSerializationAllowed = 1;
    const CUlaunchConfig config{.gridDimX = static_cast<unsigned>(kernel_.blocks),
                                .gridDimY = 1,
                                .gridDimZ = 1,
                                .blockDimX = static_cast<unsigned>(kernel_.threads),
                                .blockDimY = 1,
                                .blockDimZ = 1,
                                .sharedMemBytes = static_cast<unsigned>(kernel_.shared_bytes),
                                .hStream = frame.stream,
                                .attrs = &overlap,
                                .numAttrs = frame.overlaps && kernel_.may_start_early ? 1U : 0U};
    check(cuLaunchKernelEx(&config, function_, parameters.data(), nullptr),
          "launching " + kernel_.name);
  }

 private:
  GeneratedKernel kernel_;
  CUfunction function_;
};

}  // namespace

std::string GeneratedKernel::size(const Dim& dim, std::string_view type) {
  if (!dim.varies()) return fmt::format("{}({})", type, dim);
  sizes.push_back(dim);
  return fmt::format("{}(args.sizes[{}])", type, sizes.size() - 1);
}

std::string GeneratedKernel::offset_along(const compile::Axis& axis, std::string_view index) {
  return gpu::axis_offset(axis, index, [&](const Dim& dim) { return size(dim); });
}

std::string type_name(DType dtype) {
  std::string name(to_string(dtype));
  if (is_quantised(dtype))
    std::ranges::transform(name, name.begin(), [](char c) { return std::toupper(c); });
  return name;
}

std::unique_ptr<Thunk> make_thunk(GeneratedKernel kernel, CUfunction function) {
  return std::make_unique<GeneratedThunk>(std::move(kernel), function);
}

}  // namespace warploom::cuda
