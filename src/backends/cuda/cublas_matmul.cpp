#include "backends/cuda/cublas_matmul.h"

#include <algorithm>
#include <bit>

#include "base/fail.h"
#include "compile/expr.h"
#include "compile/report.h"

namespace warploom::cuda {
namespace {

using namespace compile;

// What NVIDIA recommends for Hopper.
constexpr std::size_t workspace_limit = std::size_t{32} << 20;

void check_cublas(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) {
    fail(status == CUBLAS_STATUS_ALLOC_FAILED ? ErrorKind::out_of_memory : ErrorKind::device,
         "cuBLASLt: {}", cublasLtGetStatusString(status));
  }
}

/// A view [batch, rows, cols] as the column-major matrices that cuBLAS takes.
struct Matrix {
  View view;
  bool row_major = true;  ///< cuBLAS then sees its transpose.
  std::int64_t leading = 0;

  std::int64_t batch_stride() const { return view.layout.axes[0].stride(); }
};

std::optional<Matrix> as_matrix(const View& view) {
  const std::vector<Axis>& axes = view.layout.axes;
  if (!view.layout.is_simple() || axes[0].stride() < 0) return std::nullopt;
  for (const bool row_major : {true, false}) {
    const Axis &inner = axes[row_major ? 2 : 1], &outer = axes[row_major ? 1 : 2];
    const std::int64_t leading = outer.size() == 1 ? inner.size() : outer.stride();
    if (inner.is_contiguous() && leading >= inner.size()) return Matrix{view, row_major, leading};
  }
  return std::nullopt;
}

/// A view with the epilogue's two axes.
std::optional<Matrix> as_result_matrix(View view, const MatmulKernel& matmul) {
  const std::optional<Layout> layout =
      view.layout.reshaped({matmul.batch(), matmul.m(), matmul.n()});
  if (!layout) return std::nullopt;
  view.layout = *layout;
  std::optional<Matrix> matrix = as_matrix(view);
  return matrix && matrix->row_major ? matrix : std::nullopt;
}

/// destination' = rhs * lhs' + residual' + bias, since cuBLAS is column-major.
struct Problem {
  Matrix lhs, rhs, destination;
  std::optional<Matrix> residual;
  std::optional<View> bias;
};

std::optional<Problem> problem_of(const MatmulKernel& matmul, const Program& program) {
  const std::optional<AffineEpilogue> epilogue = match_affine(matmul.epilogue);
  if (!epilogue || matmul.prologue || matmul.parts != 1 || matmul.lhs.dtype != matmul.rhs.dtype ||
      is_quantised(matmul.rhs.dtype)) {
    return std::nullopt;
  }
  const DType type = epilogue->destination.dtype;
  const auto lhs = as_matrix(matmul.lhs), rhs = as_matrix(matmul.rhs);
  const auto destination = as_result_matrix(epilogue->destination, matmul);
  if (!lhs || !rhs || !destination || (type != DType::f32 && type != matmul.lhs.dtype)) {
    return std::nullopt;
  }
  Problem problem{*lhs, *rhs, *destination, std::nullopt, epilogue->bias};
  if (epilogue->residual) {
    problem.residual = as_result_matrix(*epilogue->residual, matmul);
    if (!problem.residual || epilogue->residual->dtype != type) return std::nullopt;
  }
  if (const std::optional<View>& bias = epilogue->bias) {
    // A bias must have the result's type; one that is a weight can be converted ahead.
    const bool convertible = program.storages[bias->storage].kind == StorageKind::weight;
    if (!bias->layout.axes[1].is_contiguous() || bias->layout.offset != 0 ||
        (bias->dtype != type && !convertible)) {
      return std::nullopt;
    }
  }
  return problem;
}

cudaDataType_t library_type(DType dtype) {
  if (dtype == DType::f32) return CUDA_R_32F;
  return dtype == DType::f16 ? CUDA_R_16F : CUDA_R_16BF;
}

using MatrixLayout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;
using Operation = Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy>;

MatrixLayout layout_of(const Matrix& matrix) {
  const View& view = matrix.view;
  cublasLtMatrixLayout_t layout = nullptr;
  check_cublas(cublasLtMatrixLayoutCreate(&layout, library_type(view.dtype),
                                          view.size(matrix.row_major ? 2 : 1),
                                          view.size(matrix.row_major ? 1 : 2), matrix.leading));
  MatrixLayout owner(layout);
  const auto set = [&](cublasLtMatrixLayoutAttribute_t attribute, auto value) {
    check_cublas(cublasLtMatrixLayoutSetAttribute(layout, attribute, &value, sizeof value));
  };
  set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(view.size(0)));
  set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride());
  return owner;
}

std::uint32_t alignment_of(const Matrix& matrix) {
  const std::uint64_t steps = matrix.view.layout.offset | matrix.leading | matrix.batch_stride();
  return 1U << std::countr_zero(steps * size_of(matrix.view.dtype) | 256);
}

class CublasThunk final : public Thunk {
 public:
  CublasThunk(cublasLtHandle_t handle, Problem problem,
              std::unique_ptr<DeviceMemory> converted_bias)
      : handle_(handle),
        problem_(std::move(problem)),
        converted_bias_(std::move(converted_bias)),
        rhs_(layout_of(problem_.rhs)),
        lhs_(layout_of(problem_.lhs)),
        addend_(layout_of(addend())),
        destination_(layout_of(problem_.destination)) {}

  /// False if the library has no algorithm for the problem.
  bool choose_algorithm(int rank) {
    cublasLtMatmulPreference_t preference = nullptr;
    check_cublas(cublasLtMatmulPreferenceCreate(&preference));
    const Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> owner(preference);
    const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      check_cublas(
          cublasLtMatmulPreferenceSetAttribute(preference, attribute, &value, sizeof value));
    };
    set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{workspace_limit});
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(problem_.rhs));
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(problem_.lhs));
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(addend()));
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(problem_.destination));
    // The other schemes round partial sums to the result's type, or overwrite the residual.
    set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
        std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    std::vector<cublasLtMatmulHeuristicResult_t> suggestions(rank + 1);
    int found = 0;
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        handle_, operation(0).get(), rhs_.get(), lhs_.get(), addend_.get(), destination_.get(),
        preference, rank + 1, suggestions.data(), &found);
    if (status != CUBLAS_STATUS_NOT_SUPPORTED) check_cublas(status);
    if (found > 0) choice_ = suggestions[found - 1];
    return found > 0;
  }

  std::size_t workspace_bytes() const override { return choice_.workspaceSize; }

  void launch(const Frame& frame) const override {
    CUdeviceptr bias = 0;
    if (problem_.bias) {
      bias = converted_bias_ ? converted_bias_->address() : frame.address(*problem_.bias);
    }
    const float alpha = 1, beta = problem_.residual ? 1 : 0;
    const auto at = [&](const Matrix& matrix) { return as_pointer(frame.address(matrix.view)); };
    check_cublas(cublasLtMatmul(handle_, operation(bias).get(), &alpha, at(problem_.rhs),
                                rhs_.get(), at(problem_.lhs), lhs_.get(), &beta, at(addend()),
                                addend_.get(), at(problem_.destination), destination_.get(),
                                &choice_.algo, as_pointer(frame.workspace), choice_.workspaceSize,
                                frame.stream));
  }

 private:
  const Matrix& addend() const {
    return problem_.residual ? *problem_.residual : problem_.destination;
  }

  Operation operation(CUdeviceptr bias) const {
    cublasLtMatmulDesc_t descriptor = nullptr;
    check_cublas(cublasLtMatmulDescCreate(&descriptor, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    Operation owner(descriptor);
    const auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
      check_cublas(cublasLtMatmulDescSetAttribute(descriptor, attribute, &value, sizeof value));
    };
    set(CUBLASLT_MATMUL_DESC_TRANSA, problem_.rhs.row_major ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(CUBLASLT_MATMUL_DESC_TRANSB, problem_.lhs.row_major ? CUBLAS_OP_N : CUBLAS_OP_T);
    if (problem_.bias) {
      set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
      set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
    }
    return owner;
  }

  cublasLtHandle_t handle_;
  Problem problem_;
  std::unique_ptr<DeviceMemory> converted_bias_;
  MatrixLayout rhs_, lhs_, addend_, destination_;
  cublasLtMatmulHeuristicResult_t choice_{};
};

}  // namespace

bool suits_cublas(const MatmulKernel& matmul, const Program& program) {
  return !matmul.choices && problem_of(matmul, program).has_value();
}

void CublasMatmuls::warm_up(const MatmulKernel& matmul, const Program& program) {
  CublasThunk(handle(), problem_of(matmul, program).value(), nullptr).choose_algorithm(0);
}

std::unique_ptr<Thunk> CublasMatmuls::make_thunk(const MatmulKernel& matmul, const Program& program,
                                                 std::span<runtime::Memory* const> weights,
                                                 int rank) {
  const Problem problem = problem_of(matmul, program).value();
  std::unique_ptr<DeviceMemory> converted_bias;
  if (const DType type = problem.destination.view.dtype;
      problem.bias && problem.bias->dtype != type) {
    Array stored(problem.bias->dtype, {matmul.n()});
    weights[problem.bias->storage]->read(stored.mutable_bytes());
    const Array converted = stored.to(type);
    converted_bias = std::make_unique<DeviceMemory>(gpu_, converted.bytes().size());
    converted_bias->write(converted.bytes());
  }
  auto thunk = std::make_unique<CublasThunk>(handle(), problem, std::move(converted_bias));
  if (!thunk->choose_algorithm(rank)) {
    fail(ErrorKind::unsupported, "cuBLASLt has no algorithm for {} in {}", summarise(matmul),
         to_string(matmul.lhs.dtype));
  }
  return thunk;
}

cublasLtHandle_t CublasMatmuls::handle() {
  const std::scoped_lock lock(mutex_);
  if (!handle_) {
    cublasLtHandle_t created = nullptr;
    check_cublas(cublasLtCreate(&created));
    handle_.reset(created);
  }
  return handle_.get();
}

}  // namespace warploom::cuda
