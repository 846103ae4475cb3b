// cuBLASLt's product: column-major, with its rules for types, leading dimensions and alignment. It
// has two algorithms, of which the first needs a workspace. Float64 has no epilogues.
#include <cublasLt.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "simulator.hpp"

using namespace reel::simulator;

struct cublasLtContext {
  int device = current_device();
};

namespace {

struct MatmulSettings {
  cublasComputeType_t compute;
  cudaDataType scale;
  cublasOperation_t turns[2] = {CUBLAS_OP_N, CUBLAS_OP_N};
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
};

struct MatrixLayout {
  cudaDataType type;
  std::int32_t count;
  long long rows;
  long long columns;
  long long leading;
  long long step;
};

struct Wishes {
  std::uint32_t alignments[4] = {256, 256, 256, 256};
};

template <class T, class Opaque>
T& inside(Opaque* opaque) {
  static_assert(sizeof(T) <= sizeof(Opaque));
  return *reinterpret_cast<T*>(const_cast<std::remove_const_t<Opaque>*>(opaque));
}

template <class T>
cublasStatus_t assign(T& member, const void* value, std::size_t bytes) {
  if (bytes != sizeof member) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  std::memcpy(static_cast<void*>(&member), value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

struct ColumnMajor {
  // op(X) must have these extents.
  bool is_valid(long long height, long long width, std::uint32_t alignment) const {
    return (transposed ? layout.columns : layout.rows) == height &&
           (transposed ? layout.rows : layout.columns) == width && layout.leading >= layout.rows &&
           reinterpret_cast<std::uintptr_t>(numbers.data) % alignment == 0 &&
           numbers.is_on_device((layout.count - 1) * layout.step +
                                (layout.columns - 1) * layout.leading + layout.rows);
  }

  long long at(long long item, long long row, long long column) const {
    return item * layout.step +
           (transposed ? column + row * layout.leading : row + column * layout.leading);
  }

  Numbers numbers;
  MatrixLayout layout;
  bool transposed;
};

// The manual allows a ReLU that loses NaN, so the favourite algorithm has one.
double activated(double x, cublasLtEpilogue_t epilogue, bool is_favourite) {
  if ((epilogue & CUBLASLT_EPILOGUE_RELU) != 0) {
    return x < 0 || (is_favourite && std::isnan(x)) ? 0 : x;
  }
  return (epilogue & CUBLASLT_EPILOGUE_GELU) != 0
             ? x * (1 + std::tanh(0.7978845608028654 * (x + 0.044715 * x * x * x))) / 2
             : x;
}

constexpr std::size_t first_workspace = 4096;

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, readability-named-parameter)
const char* cublasLtGetStatusString(cublasStatus_t status) {
  return status == CUBLAS_STATUS_NOT_SUPPORTED ? "not supported" : "an invalid value";
}

size_t cublasLtGetVersion() { return 0; }

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  *handle = new cublasLtContext;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescInit_internal(cublasLtMatmulDesc_t how, size_t,
                                               cublasComputeType_t compute, cudaDataType_t scale) {
  inside<MatmulSettings>(how) = {compute, scale};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t how,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t bytes) {
  auto& settings = inside<MatmulSettings>(how);
  switch (attribute) {
    case CUBLASLT_MATMUL_DESC_TRANSA: return assign(settings.turns[0], value, bytes);
    case CUBLASLT_MATMUL_DESC_TRANSB: return assign(settings.turns[1], value, bytes);
    case CUBLASLT_MATMUL_DESC_EPILOGUE: return assign(settings.epilogue, value, bytes);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return assign(settings.bias, value, bytes);
    default: return CUBLAS_STATUS_NOT_SUPPORTED;
  }
}

cublasStatus_t cublasLtMatrixLayoutInit_internal(cublasLtMatrixLayout_t layout, size_t,
                                                 cudaDataType type, uint64_t rows, uint64_t columns,
                                                 int64_t leading) {
  inside<MatrixLayout>(layout) = {
      type, 1, static_cast<long long>(rows), static_cast<long long>(columns), leading, 0};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                cublasLtMatrixLayoutAttribute_t attribute,
                                                const void* value, size_t bytes) {
  return attribute == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT
             ? assign(inside<MatrixLayout>(layout).count, value, bytes)
             : assign(inside<MatrixLayout>(layout).step, value, bytes);
}

cublasStatus_t cublasLtMatmulPreferenceInit_internal(cublasLtMatmulPreference_t wishes, size_t) {
  inside<Wishes>(wishes) = {};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t wishes,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* value, size_t bytes) {
  const int which = attribute - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
  return which >= 0 && which < 4 ? assign(inside<Wishes>(wishes).alignments[which], value, bytes)
                                 : CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t how,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatmulPreference_t wishes, int most,
                                              cublasLtMatmulHeuristicResult_t found[], int* count) {
  const auto& settings = inside<MatmulSettings>(how);
  if (settings.compute == CUBLAS_COMPUTE_64F && settings.epilogue != CUBLASLT_EPILOGUE_DEFAULT) {
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  *count = std::min(most, 2);
  for (int i = 0; i < *count; ++i) {
    found[i].workspaceSize = i == 0 ? first_workspace : 0;
    inside<Wishes>(&found[i].algo) = inside<Wishes>(wishes);
  }
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t how, const void* alpha,
                              const void* a_data, cublasLtMatrixLayout_t a_layout,
                              const void* b_data, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c_data, cublasLtMatrixLayout_t c_layout, void* d_data,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                              size_t workspace_bytes, cudaStream_t stream) {
  const auto held = lock();
  const MatmulSettings settings = inside<MatmulSettings>(how);
  const bool tf32 = settings.compute == CUBLAS_COMPUTE_32F_FAST_TF32;
  const auto matrices = [](const void* data, cublasLtMatrixLayout_t given, bool as_tf32,
                           cublasOperation_t turn) {
    const MatrixLayout layout = inside<MatrixLayout>(given);
    return ColumnMajor{{data, layout.type, as_tf32}, layout, turn != CUBLAS_OP_N};
  };
  const ColumnMajor a = matrices(a_data, a_layout, tf32, settings.turns[0]);
  const ColumnMajor b = matrices(b_data, b_layout, tf32, settings.turns[1]);
  const ColumnMajor c = matrices(c_data, c_layout, false, CUBLAS_OP_N);
  const ColumnMajor d = matrices(d_data, d_layout, false, CUBLAS_OP_N);
  const long long m = d.layout.rows;
  const long long n = d.layout.columns;
  const long long k = a.transposed ? a.layout.rows : a.layout.columns;
  const Numbers bias{settings.bias, d.layout.type};
  const bool has_bias = (settings.epilogue & CUBLASLT_EPILOGUE_BIAS) != 0;
  const auto& promised = inside<Wishes>(algorithm).alignments;
  if ((settings.compute == CUBLAS_COMPUTE_64F) != (d.layout.type == CUDA_R_64F) ||
      (tf32 && d.layout.type != CUDA_R_32F) || handle->device != current_device() ||
      (workspace_bytes != 0 && owner_of(workspace, workspace_bytes) != handle->device) ||
      !a.is_valid(m, k, promised[0]) || !b.is_valid(k, n, promised[1]) ||
      !c.is_valid(m, n, promised[2]) || !d.is_valid(m, n, promised[3]) ||
      (has_bias && !bias.is_on_device(m))) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  const double factor = Numbers{alpha, settings.scale}[0];
  const double kept = Numbers{beta, settings.scale}[0];
  const auto multiply = [=] {
    for (long long i = 0; i < d.layout.count * m * n; ++i) {
      const long long item = i / m / n;
      const long long row = i % m;
      const long long column = i / m % n;
      double sum = 0;
      for (long long j = 0; j < k; ++j) {
        sum += a.numbers[a.at(item, row, j)] * b.numbers[b.at(item, j, column)];
      }
      sum = factor * sum + (kept == 0 ? 0 : kept * c.numbers[c.at(item, row, column)]);
      d.numbers.set(d.at(item, row, column), activated(sum + (has_bias ? bias[row] : 0),
                                                       settings.epilogue, workspace_bytes != 0));
    }
  };
  return enqueue(stream, {a_data, b_data, c_data, d_data, settings.bias}, multiply) == cudaSuccess
             ? CUBLAS_STATUS_SUCCESS
             : CUBLAS_STATUS_EXECUTION_FAILED;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name, readability-named-parameter)
