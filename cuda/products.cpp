// Which kernel makes a product of matrices.
#include <fmt/ranges.h>

#include <algorithm>
#include <optional>

#include "base/immortal.hpp"
#include "base/lru_cache.hpp"
#include "blas.hpp"
#include "gpu.hpp"
#include "kernels.hpp"
#include "tuning.hpp"

namespace reel::detail::gpu {
namespace {

// With a matrix for each of the result's, and transposed if asked.
Array as_factor(const Array& x, bool transposed, const Array& out) {
  Shape shape = out.shape;
  shape.set(-2, x.shape[-2]);
  shape.set(-1, x.shape[-1]);
  Dims strides = broadcast_strides(x, shape);
  if (transposed) {
    shape.set(-2, x.shape[-1]);
    shape.set(-1, x.shape[-2]);
    std::swap(strides[strides.size() - 2], strides.back());
  }
  return view_of(x, shape, {strides});
}

// Tensor cores load 16 bytes at a time, and without them a large product is several times slower.
// So one with odd extents, such as a vocabulary's, is made on padded copies.
bool multiply_padded(const Array& a, const Array& b, const Array& out) {
  constexpr std::int64_t unit = 8;
  // The copies must cost far less than the product.
  constexpr std::int64_t least_extent = 256;
  const std::int64_t rows = a.shape[-2];
  const std::int64_t depth = a.shape[-1];
  const std::int64_t columns = b.shape[-1];
  const auto is_transposed = [](const Array& x) { return x.strides[1] != 1; };
  if (!is_half_type(out.dtype) || out.rank() != 2 ||
      std::min({rows, depth, columns}) < least_extent ||
      (columns | (is_transposed(a) ? rows : depth) | (is_transposed(b) ? depth : 0)) % unit == 0) {
    return false;
  }
  const auto rounded = [](const Shape& shape) {
    return Shape{ceil_div(shape[0], unit) * unit, ceil_div(shape[1], unit) * unit};
  };
  std::optional<Temporary> copies[2];
  const auto padded = [&](const Array& x, std::optional<Temporary>& copy) -> Array {
    const Shape shape = rounded(x.shape);
    if (shape == x.shape) {
      return x;
    }
    copy.emplace(x.dtype, shape);
    clear(*copy);
    const Dims strides = is_transposed(x) ? Dims{1, shape[0]} : copy->strides;
    copy_within(x, view_of(*copy, x.shape, {strides}));
    return view_of(*copy, shape, {strides});
  };
  const Array left = padded(a, copies[0]);
  const Array right = padded(b, copies[1]);
  if (rounded(out.shape) == out.shape) {
    return multiply_by_cublas(left, right, out, {});
  }
  const Temporary result(out.dtype, rounded(out.shape));
  if (!multiply_by_cublas(left, right, result, {})) {
    return false;
  }
  copy_within(view_of(result, out.shape, {result.strides}), out);
  return true;
}

// All that decides which kernel is the fastest for a small product.
struct SmallProduct {
  bool operator==(const SmallProduct&) const = default;

  std::int64_t work;
  int gpu;
  bool tf32;
  bool has_bias;
  bool has_addend;
  Shape shape;
  Dims left_strides;
  Dims right_strides;
};

bool multiply_if_small(const Array& a, const Array& b, const Array& out, const Finish& finish) {
  // In multiplications. Up to the first, reel's kernel is done before cuBLAS's has started.
  constexpr std::int64_t most_untimed = 1 << 20;
  constexpr std::int64_t most = 1 << 27;
  constexpr std::int64_t deepest_untimed = 1024;
  const std::int64_t depth = a.shape[-1];
  if (out.dtype != float32 || out.rank() > 4 || out.size > most / depth || !out.contiguous ||
      finish.activation != Activation::none) {
    return false;
  }
  const auto run = [&](int method) {
    if (method == 0) {
      return multiply_by_cublas(a, b, out, finish);
    }
    multiply_small(a, b, out, finish, method == 2);
    return true;
  };
  const SmallProduct product{
      out.size * depth,         out.device.index, allowances().tf32, finish.bias != nullptr,
      finish.addend != nullptr, out.shape,        a.strides,         b.strides};
  if (product.work <= most_untimed && depth <= deepest_untimed) {
    return run(1);
  }
  const auto choose = [&] {
    const std::string name =
        fmt::format("small product: {} x {}, strides {} and {}, {} {} {}", out.shape, depth,
                    fmt::join(a.strides, " "), fmt::join(b.strides, " "), product.tf32,
                    product.has_bias, product.has_addend);
    return std::make_shared<int>(fastest_of(name, 3, run).value_or(0));
  };
  return run(*immortal<LruCache<SmallProduct, int, 1024>>().find_or_make(product, choose));
}

}  // namespace

void multiply(const Array& a, const Array& b, MatmulAttributes transposed, const Array& out,
              const Finish& finish) {
  const Array left = as_factor(a, transposed.transpose_a, out);
  const Array right = as_factor(b, transposed.transpose_b, out);
  if (left.size == 0) {
    clear(out);
  } else if (!multiply_padded(left, right, out)) {
    if (multiply_row(left, right, out, finish) || multiply_if_small(left, right, out, finish) ||
        multiply_by_cublas(left, right, out, finish)) {
      return;
    }
    if (finish.is_empty() || !multiply_by_cublas(left, right, out, {})) {
      multiply_plainly(left, right, out);
    }
  }
  finish.apply_to(out);
}

void multiply_no_nan(const Array& a, const Array& b, MatmulAttributes transposed,
                     const Array& out) {
  multiply(a, b, transposed, out);
  multiply_plainly(as_factor(a, transposed.transpose_a, out),
                   as_factor(b, transposed.transpose_b, out), out, true);
}

}  // namespace reel::detail::gpu
