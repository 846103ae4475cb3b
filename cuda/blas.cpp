// cuBLASLt is column-major, and sees a row-major matrix as its transpose. So it is asked for
// c' = b' a', and a bias for each of our columns is one for each of its rows.
#include "blas.hpp"

#include <cublasLt.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cmath>
#include <optional>
#include <vector>

#include "base/lru_cache.hpp"
#include "capture.hpp"
#include "gpu.hpp"
#include "kernels.hpp"
#include "status.hpp"
#include "tuning.hpp"

namespace reel::detail::gpu {
namespace {

void check_cublas(cublasStatus_t status, const char* doing) {
  if (status == CUBLAS_STATUS_ALLOC_FAILED) {
    fail<ResourceExhausted>("out of memory while {}", doing);
  }
  if (status != CUBLAS_STATUS_SUCCESS) {
    fail<FailedPrecondition>("cuBLAS failed while {}: {}", doing, cublasLtGetStatusString(status));
  }
}

// A batch of matrices as cuBLASLt takes them.
struct Matrices {
  // Nothing if they need a copy.
  static std::optional<Matrices> in(const Array& x) {
    const std::int64_t rows = x.shape[-2];
    const std::int64_t columns = x.shape[-1];
    const std::int64_t down = x.strides[x.rank() - 2];
    const std::int64_t along = x.strides.back();
    Matrices found{CUBLAS_OP_N, rows == 1 ? columns : down};
    if ((along != 1 && columns != 1) || found.leading < columns) {
      found = {CUBLAS_OP_T, columns == 1 ? rows : along};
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
    // No kernel asks for more.
    constexpr std::uintptr_t most_aligned = 16;
    const std::uintptr_t bits = reinterpret_cast<std::uintptr_t>(x.data) | most_aligned |
                                (found.leading | found.step) * item_size(x.dtype);
    found.alignment = static_cast<std::uint32_t>(bits & (0 - bits));
    return found.step >= 0 && found.leading <= INT_MAX ? std::optional(found) : std::nullopt;
  }

  bool operator==(const Matrices&) const = default;

  cublasOperation_t operation;
  std::int64_t leading;
  // 0 repeats one matrix. That is cuBLASLt's default, though plain cuBLAS's manual forbids it.
  std::int64_t step = 0;
  std::uint32_t alignment = 0;  // in bytes, of every row
};

struct Product {
  bool operator==(const Product&) const = default;

  std::string text() const {
    std::string words =
        fmt::format("cuBLASLt {}: {} x {} x {} x {} in {}, compute {}, epilogue {} {}",
                    cublasLtGetVersion(), count, rows, depth, columns, dtype,
                    static_cast<int>(compute), static_cast<int>(epilogue), adds);
    for (const Matrices& each : {left, right, out}) {
      words += fmt::format(", {} {} {} {}", static_cast<int>(each.operation), each.leading,
                           each.step, each.alignment);
    }
    return words;
  }

  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  std::int32_t count;
  DType dtype;
  cublasComputeType_t compute;
  cublasLtEpilogue_t epilogue;
  bool adds;  // a matrix like the result
  Matrices left;
  Matrices right;
  Matrices out;
};

struct ProductData {
  const void* left;
  const void* right;
  const void* bias;
  const void* addend;
  void* out;
};

// A product with its descriptors and its algorithm. These descriptors hold no resources.
class Multiplier {
 public:
  Multiplier(cublasLtHandle_t handle, const Product& product, const ProductData& data)
      : handle_(handle), product_(product) {
    const cudaDataType scale = product.dtype == float64 ? CUDA_R_64F : CUDA_R_32F;
    check_cublas(cublasLtMatmulDescInit(&how_, product.compute, scale), describing);
    set(CUBLASLT_MATMUL_DESC_TRANSA, product.right.operation);
    set(CUBLASLT_MATMUL_DESC_TRANSB, product.left.operation);
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, product.epilogue);
    set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, data.bias);
    describe(right_, product.right, product.columns, product.depth);
    describe(left_, product.left, product.depth, product.rows);
    describe(out_, product.out, product.columns, product.rows);

    // Below this a product takes no longer than its launch.
    constexpr double least_tuned = 1 << 21;
    constexpr int most_tuned = 12;
    const double work = 1.0 * product.count * product.rows * product.columns * product.depth;
    candidates_ = ranked(work < least_tuned ? 1 : most_tuned);
    if ((product.epilogue & CUBLASLT_EPILOGUE_RELU) != 0) {
      std::erase_if(candidates_, [&](const auto& each) { return !lets_nan_through(each, data); });
    }
    const std::optional<int> best = fastest_of(product.text(), static_cast<int>(candidates_.size()),
                                               [&](int i) { return run_by(candidates_[i], data); });
    if (best) {
      std::swap(candidates_[0], candidates_[*best]);
    }
  }

  // Where a workspace does not fit, the next algorithm is tried.
  bool run(const ProductData& data) {
    return std::ranges::any_of(candidates_, [&](const auto& each) { return run_by(each, data); });
  }

 private:
  static constexpr const char* describing = "describing a product";

  template <class T>
  void set(cublasLtMatmulDescAttributes_t attribute, const T& value) {
    check_cublas(cublasLtMatmulDescSetAttribute(&how_, attribute, static_cast<const void*>(&value),
                                                sizeof value),
                 describing);
  }

  // `height` and `width` are those after its operation.
  void describe(cublasLtMatrixLayoutOpaque_t& layout, const Matrices& matrices, std::int64_t height,
                std::int64_t width) const {
    if (matrices.operation == CUBLAS_OP_T) {
      std::swap(height, width);
    }
    const cudaDataType type = product_.dtype == float16    ? CUDA_R_16F
                              : product_.dtype == bfloat16 ? CUDA_R_16BF
                              : product_.dtype == float32  ? CUDA_R_32F
                                                           : CUDA_R_64F;
    check_cublas(cublasLtMatrixLayoutInit(&layout, type, height, width, matrices.leading),
                 describing);
    check_cublas(cublasLtMatrixLayoutSetAttribute(&layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                                                  &product_.count, sizeof product_.count),
                 describing);
    check_cublas(
        cublasLtMatrixLayoutSetAttribute(&layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                         &matrices.step, sizeof matrices.step),
        describing);
  }

  std::vector<cublasLtMatmulHeuristicResult_t> ranked(int most) {
    cublasLtMatmulPreferenceOpaque_t wishes{};
    check_cublas(cublasLtMatmulPreferenceInit(&wishes), describing);
    const auto wish = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      check_cublas(cublasLtMatmulPreferenceSetAttribute(&wishes, attribute, &value, sizeof value),
                   describing);
    };
    wish(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{32} << 20);
    // Sums of 16-bit floats stay in float32 to the end.
    wish(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
         std::uint32_t{is_half_type(product_.dtype) ? CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE
                                                    : CUBLASLT_REDUCTION_SCHEME_MASK});
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, product_.right.alignment);
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, product_.left.alignment);
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, product_.out.alignment);
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, product_.out.alignment);
    std::vector<cublasLtMatmulHeuristicResult_t> found(most);
    int count = 0;
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        handle_, &how_, &right_, &left_, &out_, &out_, &wishes, most, found.data(), &count);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) {
      return {};
    }
    check_cublas(status, "choosing an algorithm");
    found.resize(count);
    return found;
  }

  // The manual makes no promise about NaN in a ReLU, so each algorithm is tried on one.
  bool lets_nan_through(const cublasLtMatmulHeuristicResult_t& candidate, const ProductData& data) {
    return Capture::current() == nullptr && run_by(candidate, data, NAN) &&
           starts_with_nan(data.out, product_.dtype);
  }

  bool run_by(const cublasLtMatmulHeuristicResult_t& candidate, const ProductData& data,
              float scale = 1) {
    std::optional<Temporary> workspace;
    try {
      if (candidate.workspaceSize != 0) {
        workspace.emplace(uint8, Shape{static_cast<std::int64_t>(candidate.workspaceSize)});
      }
    } catch (const ResourceExhausted&) {
      // A capture cannot empty the cache, so its caller starts again without one.
      if (current_stream() != Gpu::current().stream) {
        throw;
      }
      return false;
    }
    if (data.bias != nullptr) {
      set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, data.bias);
    }
    const std::array<float, 2> narrow{scale, product_.adds ? 1.F : 0.F};
    const std::array<double, 2> wide{narrow[0], narrow[1]};
    const auto factor = [&](int i) {
      return product_.dtype == float64 ? static_cast<const void*>(&wide[i]) : &narrow[i];
    };
    const cublasStatus_t status = cublasLtMatmul(
        handle_, &how_, factor(0), data.right, &right_, data.left, &left_, factor(1),
        product_.adds ? data.addend : data.out, &out_, data.out, &out_, &candidate.algo,
        workspace ? workspace->data : nullptr, candidate.workspaceSize, current_stream());
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) {
      return false;
    }
    check_cublas(status, "multiplying");
    return true;
  }

  cublasLtHandle_t handle_;
  Product product_;
  cublasLtMatmulDescOpaque_t how_{};
  cublasLtMatrixLayoutOpaque_t left_{};
  cublasLtMatrixLayoutOpaque_t right_{};
  cublasLtMatrixLayoutOpaque_t out_{};
  std::vector<cublasLtMatmulHeuristicResult_t> candidates_;  // the fastest first
};

struct Blas {
  Blas() { check_cublas(cublasLtCreate(&handle), "starting"); }

  cublasLtHandle_t handle = nullptr;
  LruCache<Product, Multiplier, 1024> multipliers;
};

cublasLtEpilogue_t epilogue_for(const Finish& finish) {
  const bool has_bias = finish.bias != nullptr;
  switch (finish.activation) {
    case Activation::relu: return has_bias ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_RELU;
    case Activation::gelu_tanh:
      return has_bias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
    default: return has_bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
  }
}

}  // namespace

bool multiply_by_cublas(const Array& a, const Array& b, const Array& out, const Finish& finish) {
  const std::int64_t rows = out.shape[-2];
  const std::int64_t columns = out.shape[-1];
  const std::int64_t depth = a.shape[-1];
  const auto is_misplaced = [](const Array* term) { return term != nullptr && !is_aligned(*term); };
  if (!is_floating(out.dtype) || std::max({rows, columns, depth}) > INT_MAX ||
      is_misplaced(finish.bias) || is_misplaced(finish.addend)) {
    return false;
  }
  const std::optional<Matrices> left = Matrices::in(a);
  const std::optional<Matrices> right = Matrices::in(b);
  const std::optional<Matrices> result = Matrices::in(out);
  if (!left) {
    return multiply_by_cublas(Dense(a), b, out, finish);
  }
  if (!right) {
    return multiply_by_cublas(a, Dense(b), out, finish);
  }
  if (!result) {
    return false;
  }

  Gpu& gpu = Gpu::current();
  const std::lock_guard lock(gpu.libraries);
  if (!gpu.blas) {
    gpu.blas = std::make_shared<Blas>();
  }
  Blas& blas = *static_cast<Blas*>(gpu.blas.get());
  const cublasComputeType_t compute = out.dtype == float64 ? CUBLAS_COMPUTE_64F
                                      : out.dtype == float32 && allowances().tf32
                                          ? CUBLAS_COMPUTE_32F_FAST_TF32
                                          : CUBLAS_COMPUTE_32F;
  const std::int64_t count = out.size / (rows * columns);
  constexpr std::int64_t most = 65535;  // on a grid's last axis
  for (std::int64_t first = 0; first < count; first += most) {
    const auto start = [&](const Array* array, std::int64_t step) {
      return array == nullptr ? nullptr : array->as<char>() + first * step * item_size(out.dtype);
    };
    const ProductData data{start(&a, left->step), start(&b, right->step), start(finish.bias, 0),
                           start(finish.addend, result->step), start(&out, result->step)};
    const Product product{rows,
                          columns,
                          depth,
                          static_cast<std::int32_t>(std::min(most, count - first)),
                          out.dtype,
                          compute,
                          epilogue_for(finish),
                          finish.addend != nullptr,
                          *left,
                          *right,
                          *result};
    const auto make = [&] { return std::make_shared<Multiplier>(blas.handle, product, data); };
    if (!blas.multipliers.find_or_make(product, make)->run(data)) {
      return false;
    }
  }
  return true;
}

}  // namespace reel::detail::gpu
