#include "lapack.hpp"

#include <cublas_v2.h>
#include <cusolverDn.h>
#include <dlfcn.h>

#include <optional>
#include <vector>

#include "base/fail.hpp"
#include "base/immortal.hpp"
#include "base/plugin.hpp"
#include "gpu.hpp"
#include "kernels.hpp"

namespace reel::detail::gpu::lapack {
namespace {

void check_status(cusolverStatus_t status, const char* routine) {
  if (status == CUSOLVER_STATUS_ALLOC_FAILED) {
    fail<ResourceExhausted>("out of memory in {}", routine);
  }
  if (status != CUSOLVER_STATUS_SUCCESS) {
    fail<FailedPrecondition>("{} failed with status {}", routine, static_cast<int>(status));
  }
}

void check_status(cublasStatus_t status, const char* routine) {
  if (status == CUBLAS_STATUS_ALLOC_FAILED) {
    fail<ResourceExhausted>("out of memory in {}", routine);
  }
  if (status != CUBLAS_STATUS_SUCCESS) {
    fail<FailedPrecondition>("{} failed with status {}", routine, static_cast<int>(status));
  }
}

// Opened on first use, since linking it would cost every user of a GPU 30 ms and 30 MB. It brings
// cuBLAS along.
void* find_routine(const char* name) {
  static void* const library = open_library(fmt::format("libcusolver.so.{}", CUSOLVER_VER_MAJOR),
                                            "cuSOLVER, of the CUDA toolkit, does not load");
  void* found = dlsym(library, name);
  if (found == nullptr) {
    fail<FailedPrecondition>("cuSOLVER or cuBLAS lacks {}", name);
  }
  return found;
}

// Calls a routine of either library, and throws if it fails.
#define REEL_CALL(routine, ...)                                                             \
  check_status(reinterpret_cast<decltype(&(routine))>(find_routine(#routine))(__VA_ARGS__), \
               #routine)

// They are never destroyed. The options are the defaults: sorted values, exact to rounding.
struct Handles {
  Handles() {
    REEL_CALL(cublasCreate_v2, &blas);
    REEL_CALL(cusolverDnCreate, &solver);
    REEL_CALL(cusolverDnSetDeterministicMode, solver, CUSOLVER_DETERMINISTIC_RESULTS);
    REEL_CALL(cusolverDnCreateParams, &options);
    REEL_CALL(cusolverDnCreateSyevjInfo, &eigen_options);
    REEL_CALL(cusolverDnCreateGesvdjInfo, &svd_options);
    // No capture holds these routines, so they always go to the GPU's own stream.
    REEL_CALL(cublasSetStream_v2, blas, Gpu::current().stream);
    REEL_CALL(cusolverDnSetStream, solver, Gpu::current().stream);
  }

  cublasHandle_t blas = nullptr;
  cusolverDnHandle_t solver = nullptr;
  cusolverDnParams_t options = nullptr;
  syevjInfo_t eigen_options = nullptr;
  gesvdjInfo_t svd_options = nullptr;
};

struct HandlesByGpu {
  std::vector<std::optional<Handles>> all = std::vector<std::optional<Handles>>(Gpu::count());
};

// The current GPU's handles. The lock also keeps a wait from spoiling another thread's capture.
class Held {
 public:
  Held() {
    std::optional<Handles>& own = immortal<HandlesByGpu>().all[Gpu::current().device.index];
    handles_ = own ? &*own : &own.emplace();
  }

  const Handles* operator->() const { return handles_; }

 private:
  std::lock_guard<std::recursive_mutex> lock_{Gpu::current().libraries};
  const Handles* handles_ = nullptr;
};

// For a status that says nothing new. A zero pivot shows in the factors, and a bad argument in the
// result of the call.
Temporary unread_statuses(int count) { return {int32, {count}}; }

void diagonalize_by_jacobi(const Batch& a, double* values, int* failures) {
  const Held with;
  int size = 0;
  REEL_CALL(cusolverDnDsyevjBatched_bufferSize, with->solver, CUSOLVER_EIG_MODE_VECTOR,
            CUBLAS_FILL_MODE_LOWER, a.rows, a.data, a.rows, values, &size, with->eigen_options,
            a.count);
  const Temporary work(float64, {size});
  REEL_CALL(cusolverDnDsyevjBatched, with->solver, CUSOLVER_EIG_MODE_VECTOR, CUBLAS_FILL_MODE_LOWER,
            a.rows, a.data, a.rows, values, work.as<double>(), size, failures, with->eigen_options,
            a.count);
}

void diagonalize_one(const Batch& a, double* values, int* failures) {
  const Held with;
  int size = 0;
  REEL_CALL(cusolverDnDsyevd_bufferSize, with->solver, CUSOLVER_EIG_MODE_VECTOR,
            CUBLAS_FILL_MODE_LOWER, a.rows, a.data, a.rows, values, &size);
  const Temporary work(float64, {size});
  REEL_CALL(cusolverDnDsyevd, with->solver, CUSOLVER_EIG_MODE_VECTOR, CUBLAS_FILL_MODE_LOWER,
            a.rows, a.data, a.rows, values, work.as<double>(), size, failures);
}

void diagonalize_many(const Batch& a, double* values, int* failures) {
  const Held with;
  std::size_t on_gpu = 0;
  std::size_t on_host = 0;
  REEL_CALL(cusolverDnXsyevBatched_bufferSize, with->solver, with->options,
            CUSOLVER_EIG_MODE_VECTOR, CUBLAS_FILL_MODE_LOWER, a.rows, CUDA_R_64F, a.data, a.rows,
            CUDA_R_64F, values, CUDA_R_64F, &on_gpu, &on_host, a.count);
  const Temporary work(uint8, {static_cast<std::int64_t>(on_gpu)});
  clear(work);  // which cuSOLVER before 11.7.3 counts on
  std::vector<char> host_work(on_host);
  REEL_CALL(cusolverDnXsyevBatched, with->solver, with->options, CUSOLVER_EIG_MODE_VECTOR,
            CUBLAS_FILL_MODE_LOWER, a.rows, CUDA_R_64F, a.data, a.rows, CUDA_R_64F, values,
            CUDA_R_64F, work.data, on_gpu, host_work.data(), on_host, failures, a.count);
}

}  // namespace

void factor_lu(const Batch& a, int* swaps) {
  const Held with;
  const Temporary statuses = unread_statuses(a.count);
  if (a.count > 1) {
    return REEL_CALL(cublasDgetrfBatched, with->blas, a.rows, a.each, a.rows, swaps,
                     statuses.as<int>(), a.count);
  }
  int size = 0;
  REEL_CALL(cusolverDnDgetrf_bufferSize, with->solver, a.rows, a.rows, a.data, a.rows, &size);
  const Temporary work(float64, {size});
  REEL_CALL(cusolverDnDgetrf, with->solver, a.rows, a.rows, a.data, a.rows, work.as<double>(),
            swaps, statuses.as<int>());
}

void solve_by_lu(const Batch& lu, const int* swaps, const Batch& b) {
  const Held with;
  if (lu.count > 1) {
    int status_on_host = 0;
    return REEL_CALL(cublasDgetrsBatched, with->blas, CUBLAS_OP_N, b.rows, b.columns, lu.each,
                     b.rows, swaps, b.each, b.rows, &status_on_host, b.count);
  }
  const Temporary status = unread_statuses(1);
  REEL_CALL(cusolverDnDgetrs, with->solver, CUBLAS_OP_N, b.rows, b.columns, lu.data, b.rows, swaps,
            b.data, b.rows, status.as<int>());
}

void solve_by_triangle(const Batch& a, bool lower, const Batch& b) {
  const Held with;
  const cublasFillMode_t triangle = lower ? CUBLAS_FILL_MODE_LOWER : CUBLAS_FILL_MODE_UPPER;
  const double one = 1;
  if (a.count > 1) {
    return REEL_CALL(cublasDtrsmBatched, with->blas, CUBLAS_SIDE_LEFT, triangle, CUBLAS_OP_N,
                     CUBLAS_DIAG_NON_UNIT, b.rows, b.columns, &one, a.each, b.rows, b.each, b.rows,
                     b.count);
  }
  REEL_CALL(cublasDtrsm_v2, with->blas, CUBLAS_SIDE_LEFT, triangle, CUBLAS_OP_N,
            CUBLAS_DIAG_NON_UNIT, b.rows, b.columns, &one, a.data, b.rows, b.data, b.rows);
}

void factor_cholesky(const Batch& a, int* failures) {
  const Held with;
  if (a.count > 1) {
    return REEL_CALL(cusolverDnDpotrfBatched, with->solver, CUBLAS_FILL_MODE_LOWER, a.rows, a.each,
                     a.rows, failures, a.count);
  }
  int size = 0;
  REEL_CALL(cusolverDnDpotrf_bufferSize, with->solver, CUBLAS_FILL_MODE_LOWER, a.rows, a.data,
            a.rows, &size);
  const Temporary work(float64, {size});
  REEL_CALL(cusolverDnDpotrf, with->solver, CUBLAS_FILL_MODE_LOWER, a.rows, a.data, a.rows,
            work.as<double>(), size, failures);
}

void factor_qr(const Batch& a, const Batch& weights) {
  const Held with;
  if (a.count > 1) {
    int status_on_host = 0;
    return REEL_CALL(cublasDgeqrfBatched, with->blas, a.rows, a.columns, a.each, a.rows,
                     weights.each, &status_on_host, a.count);
  }
  int size = 0;
  REEL_CALL(cusolverDnDgeqrf_bufferSize, with->solver, a.rows, a.columns, a.data, a.rows, &size);
  const Temporary work(float64, {size});
  const Temporary status = unread_statuses(1);
  REEL_CALL(cusolverDnDgeqrf, with->solver, a.rows, a.columns, a.data, a.rows, weights.data,
            work.as<double>(), size, status.as<int>());
}

void expand_reflectors(const Batch& a, const double* weights) {
  const Held with;
  int size = 0;
  REEL_CALL(cusolverDnDorgqr_bufferSize, with->solver, a.rows, a.columns, a.columns, a.data, a.rows,
            weights, &size);
  const Temporary work(float64, {size});
  const Temporary status = unread_statuses(1);
  REEL_CALL(cusolverDnDorgqr, with->solver, a.rows, a.columns, a.columns, a.data, a.rows, weights,
            work.as<double>(), size, status.as<int>());
}

void diagonalize(const Batch& a, double* values, int* failures) {
  if (a.count == 1) {
    return diagonalize_one(a, values, failures);
  }
  (a.rows <= largest_for_jacobi ? diagonalize_by_jacobi : diagonalize_many)(a, values, failures);
}

void factor_svd(const Batch& a, double* u, double* values, double* v, int* failures) {
  const Held with;
  const int n = a.rows;
  int size = 0;
  if (n <= largest_for_jacobi) {
    REEL_CALL(cusolverDnDgesvdjBatched_bufferSize, with->solver, CUSOLVER_EIG_MODE_VECTOR, n, n,
              a.data, n, values, u, n, v, n, &size, with->svd_options, a.count);
    const Temporary work(float64, {size});
    return REEL_CALL(cusolverDnDgesvdjBatched, with->solver, CUSOLVER_EIG_MODE_VECTOR, n, n, a.data,
                     n, values, u, n, v, n, work.as<double>(), size, failures, with->svd_options,
                     a.count);
  }
  // Jacobi's method is faster here too, but may not converge if a matrix is ill-conditioned.
  REEL_CALL(cusolverDnDgesvd_bufferSize, with->solver, n, n, &size);
  const Temporary work(float64, {size});
  const Temporary unconverged(float64, {n});
  REEL_CALL(cusolverDnDgesvd, with->solver, 'S', 'S', n, n, a.data, n, values, u, n, v, n,
            work.as<double>(), size, unconverged.as<double>(), failures);
}

#undef REEL_CALL

}  // namespace reel::detail::gpu::lapack
