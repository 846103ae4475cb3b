// cuBLAS is column-major, and sees a row-major matrix as its transpose. So it is asked for c' = b'
// a'.
#include "blas.hpp"

#include <cublas_v2.h>

#include <algorithm>
#include <climits>
#include <optional>

#include "gpu.hpp"
#include "kernels.hpp"
#include "status.hpp"

namespace reel::detail::gpu {
namespace {

void check_cublas(cublasStatus_t status, const char* doing) {
  if (status == CUBLAS_STATUS_ALLOC_FAILED) {
    fail<ResourceExhausted>("out of memory while {}", doing);
  }
  if (status != CUBLAS_STATUS_SUCCESS) {
    fail<FailedPrecondition>("cuBLAS failed while {}: {}", doing, cublasGetStatusString(status));
  }
}

struct Blas {
  Blas() {
    check_cublas(cublasCreate(&handle), "starting");
    // Sums of 16-bit floats stay in float32 to the end.
    check_cublas(cublasSetMathMode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),
                 "starting");
  }

  void use(cudaStream_t wanted) const {
    check_cublas(cublasSetStream(handle, wanted), "choosing a stream");
    // That has reset the workspace. Without one, each captured graph would allocate its own.
    check_cublas(cublasSetWorkspace(handle, workspace.data, workspace.bytes()),
                 "choosing a stream");
  }

  Temporary workspace{uint8, {32 << 20}};
  cublasHandle_t handle = nullptr;
};

// 0 or 1, in the type that is computed in.
const void* factor_for(int number, bool is_wide) {
  static constexpr float narrow[] = {0, 1};
  static constexpr double wide[] = {0, 1};
  return is_wide ? static_cast<const void*>(&wide[number]) : &narrow[number];
}

// A batch of matrices as cuBLAS takes them.
struct Matrices {
  // Nothing if they need a copy.
  static std::optional<Matrices> in(const Array& x) {
    const std::int64_t rows = x.shape[-2];
    const std::int64_t columns = x.shape[-1];
    const std::int64_t down = x.strides[x.rank() - 2];
    const std::int64_t along = x.strides.back();
    Matrices found{x.as<char>(), CUBLAS_OP_N, rows == 1 ? columns : down, 0};
    if ((along != 1 && columns != 1) || found.leading < columns) {
      found = {x.as<char>(), CUBLAS_OP_T, columns == 1 ? rows : along, 0};
      if ((down != 1 && rows != 1) || found.leading < rows) {
        return std::nullopt;
      }
    }
    std::int64_t count = 1;
    for (int axis = x.rank() - 3; axis >= 0; count *= x.shape[axis--]) {
      if (count == 1 && x.shape[axis] != 1) {
        found.step = x.strides[axis];
      }
      if (x.shape[axis] != 1 && x.strides[axis] != found.step * count) {
        return std::nullopt;
      }
    }
    // cuBLAS's manual asks for a step that is not 0. NVIDIA's own MatX broadcasts with one.
    if (count == 1) {
      found.step = found.leading * (found.operation == CUBLAS_OP_N ? rows : columns);
    }
    return found.step >= 0 && found.leading <= INT_MAX ? std::optional(found) : std::nullopt;
  }

  const char* data;
  cublasOperation_t operation;
  std::int64_t leading;
  std::int64_t step;
};

cudaDataType blas_type(DType dtype) {
  return dtype == float16    ? CUDA_R_16F
         : dtype == bfloat16 ? CUDA_R_16BF
         : dtype == float32  ? CUDA_R_32F
                             : CUDA_R_64F;
}

}  // namespace

bool multiply_by_cublas(const Array& a, const Array& b, const Array& out) {
  const std::int64_t rows = out.shape[-2];
  const std::int64_t columns = out.shape[-1];
  const std::int64_t depth = a.shape[-1];
  if (!is_floating(out.dtype) || std::max({rows, columns, depth}) > INT_MAX) {
    return false;
  }
  const std::optional<Matrices> left = Matrices::in(a);
  const std::optional<Matrices> right = Matrices::in(b);
  if (!left) {
    return multiply_by_cublas(Dense(a), b, out);
  }
  if (!right) {
    return multiply_by_cublas(a, Dense(b), out);
  }

  Gpu& gpu = Gpu::current();
  const std::lock_guard lock(gpu.libraries);
  if (!gpu.blas) {
    gpu.blas = std::make_shared<Blas>();
  }
  Blas& blas = *static_cast<Blas*>(gpu.blas.get());
  blas.use(current_stream());

  const bool is_wide = out.dtype == float64;
  const cublasComputeType_t compute = is_wide ? CUBLAS_COMPUTE_64F
                                      : out.dtype == float32 && allowances().tf32
                                          ? CUBLAS_COMPUTE_32F_FAST_TF32
                                          : CUBLAS_COMPUTE_32F;
  const cudaDataType type = blas_type(out.dtype);
  const auto item = static_cast<std::int64_t>(item_size(out.dtype));
  const std::int64_t area = rows * columns;
  constexpr std::int64_t most = 65535;  // on a grid's last axis
  for (std::int64_t first = 0; first < out.size / area; first += most) {
    check_cublas(
        cublasGemmStridedBatchedEx(
            blas.handle, right->operation, left->operation, static_cast<int>(columns),
            static_cast<int>(rows), static_cast<int>(depth), factor_for(1, is_wide),
            right->data + first * right->step * item, type, static_cast<int>(right->leading),
            right->step, left->data + first * left->step * item, type,
            static_cast<int>(left->leading), left->step, factor_for(0, is_wide),
            out.as<char>() + first * area * item, type, static_cast<int>(columns), area,
            static_cast<int>(std::min(most, out.size / area - first)), compute,
            CUBLAS_GEMM_DEFAULT),
        "multiplying");
  }
  return true;
}

}  // namespace reel::detail::gpu
