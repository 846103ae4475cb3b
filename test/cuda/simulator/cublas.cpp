// cuBLAS's batched product: column-major, with its rules for types and leading dimensions.
#include <cublas_v2.h>

#include <algorithm>

#include "simulator.hpp"

using namespace reel::simulator;

struct cublasContext {
  int device = current_device();
  cudaStream_t stream = nullptr;
  void* workspace = nullptr;
};

namespace {

// op(X) has `rows` and `columns`.
struct ColumnMajor {
  bool is_valid(int count) const {
    const long long height = turned ? columns : rows;
    const long long width = turned ? rows : columns;
    return leading >= std::max(height, 1LL) &&
           numbers.is_on_device((count - 1) * step + (width - 1) * leading + height);
  }

  long long at(long long item, long long row, long long column) const {
    return item * step + (turned ? column + row * leading : row + column * leading);
  }

  Numbers numbers;
  bool turned;
  int rows;
  int columns;
  int leading;
  long long step;
};

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, readability-named-parameter)
const char* cublasGetStatusString(cublasStatus_t status) {
  return status == CUBLAS_STATUS_NOT_SUPPORTED ? "not supported" : "an invalid value";
}

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  *handle = new cublasContext;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t, cublasMath_t mode) {
  return (mode & CUBLAS_TF32_TENSOR_OP_MATH) == 0 ? CUBLAS_STATUS_SUCCESS
                                                  : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  *handle = {handle->device, stream, nullptr};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace, size_t bytes) {
  const auto held = lock();
  if (reinterpret_cast<std::uintptr_t>(workspace) % 256 != 0 ||
      owner_of(workspace, bytes) != handle->device) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  handle->workspace = workspace;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t a_operation,
                                          cublasOperation_t b_operation, int m, int n, int k,
                                          const void* alpha, const void* a_data,
                                          cudaDataType a_type, int lda, long long a_step,
                                          const void* b_data, cudaDataType b_type, int ldb,
                                          long long b_step, const void* beta, void* c_data,
                                          cudaDataType c_type, int ldc, long long c_step, int count,
                                          cublasComputeType_t compute, cublasGemmAlgo_t) {
  const auto held = lock();
  const bool is_wide = compute == CUBLAS_COMPUTE_64F;
  const bool tf32 = compute == CUBLAS_COMPUTE_32F_FAST_TF32;
  if (a_type != c_type || b_type != c_type || is_wide != (c_type == CUDA_R_64F) ||
      (tf32 && c_type != CUDA_R_32F)) {
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  const ColumnMajor a{{a_data, a_type, tf32}, a_operation != CUBLAS_OP_N, m, k, lda, a_step};
  const ColumnMajor b{{b_data, b_type, tf32}, b_operation != CUBLAS_OP_N, k, n, ldb, b_step};
  const ColumnMajor c{{c_data, c_type}, false, m, n, ldc, c_step};
  if (handle->device != current_device() || handle->workspace == nullptr || !a.is_valid(count) ||
      !b.is_valid(count) || !c.is_valid(count)) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  const double factor = Numbers{alpha, is_wide ? CUDA_R_64F : CUDA_R_32F}[0];
  const double kept = Numbers{beta, is_wide ? CUDA_R_64F : CUDA_R_32F}[0];
  const auto multiply = [=] {
    for (long long i = 0; i < 1LL * count * m * n; ++i) {
      const long long item = i / m / n;
      double sum = 0;
      for (int j = 0; j < k; ++j) {
        sum += a.numbers[a.at(item, i % m, j)] * b.numbers[b.at(item, j, i / m % n)];
      }
      const long long at = c.at(item, i % m, i / m % n);
      c.numbers.set(at, factor * sum + (kept == 0 ? 0 : kept * c.numbers[at]));
    }
  };
  return enqueue(handle->stream, {a_data, b_data, c_data}, multiply) == cudaSuccess
             ? CUBLAS_STATUS_SUCCESS
             : CUBLAS_STATUS_EXECUTION_FAILED;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name, readability-named-parameter)
