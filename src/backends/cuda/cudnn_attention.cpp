#include "backends/cuda/cudnn_attention.h"

#include <algorithm>
#include <array>
#include <vector>

#include "backends/cuda/attention_job.h"
#include "base/fail.h"
#include "compile/expr.h"

namespace warploom::cuda {
namespace {

using compile::AttentionKernel;
using compile::View;

constexpr std::int64_t max_cudnn_features = 128;

// Queries, keys, values, result and scale.
constexpr std::array<std::int64_t, 5> tensor_ids{1, 2, 3, 4, 5};

void check_cudnn(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 512> detail{};
  find_cudnn()->cudnnGetLastErrorString(detail.data(), detail.size());
  fail(ErrorKind::device, "cuDNN: {} {}", find_cudnn()->cudnnGetErrorString(status), detail.data());
}

void destroy_descriptor(cudnnBackendDescriptor_t descriptor) {
  find_cudnn()->cudnnBackendDestroyDescriptor(descriptor);
}

/// An object of cuDNN's backend API: attributes are set, then it is finalised.
class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t created = nullptr;
    check_cudnn(find_cudnn()->cudnnBackendCreateDescriptor(type, &created));
    handle_.reset(created);
  }

  cudnnBackendDescriptor_t get() const { return handle_.get(); }

  template <typename T>
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                  const T* values, std::int64_t count) {
    check_cudnn(find_cudnn()->cudnnBackendSetAttribute(get(), name, type, count,
                                                       static_cast<const void*>(values)));
    return *this;
  }
  template <typename T>
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, T value) {
    return set(name, type, &value, 1);
  }
  Descriptor& set(cudnnBackendAttributeName_t name, const Descriptor& other) {
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, other.get());
  }

  /// Returns how many values the attribute has.
  template <typename T>
  std::int64_t read(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, T* values,
                    std::int64_t capacity) const {
    std::int64_t count = 0;
    check_cudnn(find_cudnn()->cudnnBackendGetAttribute(get(), name, type, capacity, &count,
                                                       static_cast<void*>(values)));
    return count;
  }

  void finalise() { check_cudnn(find_cudnn()->cudnnBackendFinalize(get())); }

  /// False if cuDNN does not support what was set.
  bool try_finalise() {
    const cudnnStatus_t status = find_cudnn()->cudnnBackendFinalize(get());
    if (status / 1000 == CUDNN_STATUS_NOT_SUPPORTED / 1000) return false;
    check_cudnn(status);
    return true;
  }

 private:
  Owned<cudnnBackendDescriptor_t, destroy_descriptor> handle_;
};

std::array<const View*, 4> tensors_of(const AttentionKernel& attention) {
  return {&attention.queries, &attention.keys, &attention.values, &attention.result};
}

Descriptor describe_tensor(std::int64_t id, cudnnDataType_t type, const Shape& shape,
                           const Shape& strides, bool by_value) {
  Descriptor tensor(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
  tensor.set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, id)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, type)
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, shape.data(), 4)
      .set(CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, strides.data(), 4)
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, std::int64_t{16})
      .set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, by_value)
      .finalise();
  return tensor;
}

Descriptor describe_tensor(std::int64_t id, const View& view) {
  // Axes of size 1 have no stride of their own, and cuDNN wants a positive one.
  std::int64_t whole = 0;
  for (const compile::Axis& axis : view.layout.axes)
    whole = std::max(whole, axis.size() * axis.stride());
  Shape strides;
  for (const compile::Axis& axis : view.layout.axes) {
    strides.push_back(axis.size() == 1 ? whole : axis.stride());
  }
  return describe_tensor(id, view.dtype == DType::f16 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16,
                         view.layout.shape(), strides, false);
}

}  // namespace

bool suits_cudnn(const AttentionKernel& attention) {
  const auto fits = [&](const View* view) {
    return size_of(view->dtype) == 2 && view->dtype == attention.queries.dtype &&
           view->size(3) <= max_cudnn_features && moves_in_vectors(*view, 8) &&
           every_axis_advances(*view);
  };
  return attention.mask == Mask::none && !attention.bias && !attention.key_lengths &&
         !attention.slots && !attention.sinks && !attention.key_scales && !attention.value_scales &&
         !has_few_queries(attention) && attention.keys.size(2) > 1 &&
         std::ranges::all_of(tensors_of(attention), fits) && find_cudnn() != nullptr;
}

struct CudnnAttention::Plan {
  std::vector<Descriptor> parts;  ///< What `plan` was made from.
  Descriptor plan{CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR};
};

namespace {

/// Adds the tensors, the operation and, last, the graph of that one operation.
bool describe_graph(cudnnHandle_t handle, const AttentionKernel& attention,
                    std::vector<Descriptor>& parts) {
  for (const View* view : tensors_of(attention)) {
    parts.push_back(describe_tensor(tensor_ids.at(parts.size()), *view));
  }
  parts.push_back(
      describe_tensor(tensor_ids[4], CUDNN_DATA_FLOAT, {1, 1, 1, 1}, {1, 1, 1, 1}, true));
  Descriptor operation(CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR);
  operation.set(CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC, parts[0])
      .set(CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC, parts[1])
      .set(CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC, parts[2])
      .set(CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC, parts[3])
      .set(CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC, parts[4]);
  if (!operation.try_finalise()) return false;
  Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle)
      .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation);
  parts.push_back(std::move(operation));
  parts.push_back(std::move(graph));
  return parts.back().try_finalise();
}

/// The engines that cuDNN expects to be fastest, best first.
std::vector<Descriptor> candidate_engines(const Descriptor& graph) {
  constexpr int max_candidates = 8;
  Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristics.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
      .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, CUDNN_HEUR_MODE_A);
  if (!heuristics.try_finalise()) return {};
  std::vector<Descriptor> engines;
  std::array<cudnnBackendDescriptor_t, max_candidates> handles{};
  for (auto& handle : handles)
    handle = engines.emplace_back(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).get();
  const std::int64_t count = heuristics.read(
      CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, handles.data(), max_candidates);
  engines.erase(engines.begin() + std::min<std::int64_t>(count, max_candidates), engines.end());
  return engines;
}

std::shared_ptr<CudnnAttention::Plan> make_plan(cudnnHandle_t handle,
                                                const AttentionKernel& attention) {
  auto result = std::make_shared<CudnnAttention::Plan>();
  if (!describe_graph(handle, attention, result->parts)) return nullptr;
  for (Descriptor& engine : candidate_engines(result->parts.back())) {
    result->plan = Descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    result->plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle)
        .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, engine);
    if (!result->plan.try_finalise()) continue;

    result->parts.push_back(std::move(engine));
    return result;
  }
  return nullptr;
}

}  // namespace

class CudnnAttention::PlanThunk final : public Thunk {
 public:
  PlanThunk(CudnnAttention& library, std::shared_ptr<const Plan> plan, AttentionKernel attention)
      : library_(library), plan_(std::move(plan)), attention_(std::move(attention)) {}

  std::size_t workspace_bytes() const override {
    std::int64_t bytes = 0;
    plan_->plan.read(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, &bytes, 1);
    return bytes;
  }

  void launch(const Frame& frame) const override {
    std::vector<const void*> addresses;
    for (const View* view : tensors_of(attention_))
      addresses.push_back(as_pointer(frame.address(*view)));
    addresses.push_back(&attention_.scale);
    Descriptor arguments(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    arguments.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, tensor_ids.data(), 5)
        .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, addresses.data(), 5)
        .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, as_pointer(frame.workspace))
        .finalise();
    const std::scoped_lock lock(library_.mutex_);
    cudnnHandle_t handle = library_.handle_.get();
    check_cudnn(find_cudnn()->cudnnSetStream(handle, frame.stream));
    const cudnnStatus_t status =
        find_cudnn()->cudnnBackendExecute(handle, plan_->plan.get(), arguments.get());
    // The handle outlives the stream.
    find_cudnn()->cudnnSetStream(handle, nullptr);
    check_cudnn(status);
  }

 private:
  CudnnAttention& library_;
  std::shared_ptr<const Plan> plan_;
  AttentionKernel attention_;
};

std::shared_ptr<const CudnnAttention::Plan> CudnnAttention::load_or_make_plan(
    const AttentionKernel& attention, const std::string& problem) {
  constexpr auto kind = runtime::CacheKind::kernels;
  constexpr auto serialised = CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION;
  const std::string key = fmt::format("cuDNN {} on {}: {}", find_cudnn()->cudnnGetVersion(),
                                      gpu_.info().description, problem);
  if (const std::optional<Array> stored = cache_.find(kind, key)) {
    auto loaded = std::make_shared<Plan>();
    loaded->plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle_.get())
        .set(serialised, CUDNN_TYPE_CHAR, stored->bytes().data(), stored->size());
    if (loaded->plan.try_finalise()) return loaded;
  }
  std::shared_ptr<const Plan> made = make_plan(handle_.get(), attention);
  if (made) {
    std::vector<std::byte> bytes(
        made->plan.read<std::byte>(serialised, CUDNN_TYPE_CHAR, nullptr, 0));
    made->plan.read(serialised, CUDNN_TYPE_CHAR, bytes.data(), std::ssize(bytes));
    cache_.store(kind, key, bytes);
  }
  return made;
}

std::unique_ptr<Thunk> CudnnAttention::make_thunk(const AttentionKernel& attention) {
  if (!suits_cudnn(attention)) return nullptr;
  const std::scoped_lock lock(mutex_);
  if (!handle_) {
    cudnnHandle_t created = nullptr;
    check_cudnn(find_cudnn()->cudnnCreate(&created));
    handle_.reset(created);
  }
  std::string key(to_string(attention.queries.dtype));
  for (const View* view : tensors_of(attention))
    key += to_string(compile::Layout{0, view->layout.axes});
  if (!plans_.contains(key)) plans_.emplace(key, load_or_make_plan(attention, key));
  const std::shared_ptr<const Plan>& plan = plans_.at(key);
  return plan ? std::make_unique<PlanThunk>(*this, plan, attention) : nullptr;
}

}  // namespace warploom::cuda
