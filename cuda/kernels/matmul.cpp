// Matrix products: by cuBLAS, or else by plain sums.
#include <optional>

#include "blas.hpp"
#include "device/layout.hpp"

namespace reel::detail::gpu {
namespace {

// A thread for each element of the result.
template <class C>
struct PlainProduct {
  REEL_DEVICE void operator()(Whole i) const {
    Whole at[3];
    layout.locate(i, at);
    C sum = 0;
    for (Whole k = 0; k < depth; ++k) {
      sum += a.get<C>(at[0] + k * a_step) * b.get<C>(at[1] + k * b_step);
    }
    out.set(at[2], sum);
  }

  Layout<3> layout;
  Elements a;
  Elements b;
  Elements out;
  Whole depth;
  Whole a_step;
  Whole b_step;
};

// With a matrix for each of the result's, and turned if asked.
Array as_factor(const Array& x, bool turned, const Array& out) {
  Shape shape = out.shape;
  shape.set(-2, x.shape[-2]);
  shape.set(-1, x.shape[-1]);
  Dims strides = broadcast_strides(x, shape);
  if (turned) {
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
  const auto is_turned = [](const Array& x) { return x.strides[1] != 1; };
  if (!is_half_type(out.dtype) || out.rank() != 2 ||
      std::min({rows, depth, columns}) < least_extent ||
      (columns | (is_turned(a) ? rows : depth) | (is_turned(b) ? depth : 0)) % unit == 0) {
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
    const Dims strides = is_turned(x) ? Dims{1, shape[0]} : copy->strides;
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

void multiply_plainly(const Array& left, const Array& right, const Array& out) {
  std::array strides{left.strides, right.strides, out.strides};
  const Whole a_step = std::exchange(strides[0].back(), 0);
  const Whole b_step = std::exchange(strides[1][out.rank() - 2], 0);
  for_each_layout<3>(out.shape, strides, [&](const Layout<3>& layout) {
    const auto in_type = [&]<class C>(C /*type*/) {
      launch_items(layout.size, PlainProduct<C>{layout, elements_in(left), elements_in(right),
                                                elements_in(out), left.shape[-1], a_step, b_step});
    };
    is_floating(out.dtype) ? in_type(0.0) : in_type(Unsigned{0});
  });
}

void multiply_call(const KernelCall& call, MatmulAttributes turned, const Epilogue& epilogue) {
  with_finish(call, epilogue, [&](const Finish& finish) {
    multiply(call.in(0), call.in(1), turned, call.out(), finish);
  });
}

void matmul(const KernelCall& call) {
  multiply(call.in(0), call.in(1), call.attributes.as<MatmulAttributes>(), call.out());
}

void matmul_add(const KernelCall& call) {
  const bool is_bias = call.in(2).size != call.out().size;
  multiply_call(call, call.attributes.as<MatmulAttributes>(), {is_bias, !is_bias});
}

void fused_matmul(const KernelCall& call) {
  const auto& [turned, epilogue] = call.attributes.as<WithEpilogue<MatmulAttributes>>();
  multiply_call(call, turned, epilogue);
}

constexpr Kernel matmul_table[] = {
    {"MatMul", matmul},
    {"MatMulAdd", matmul_add},
    {"FusedMatMul", fused_matmul},
};

}  // namespace

void multiply(const Array& a, const Array& b, MatmulAttributes turned, const Array& out,
              const Finish& finish) {
  const Array left = as_factor(a, turned.transpose_a, out);
  const Array right = as_factor(b, turned.transpose_b, out);
  if (left.size == 0) {
    clear(out);
  } else if (!TUNE("NO_MATVEC") && multiply_row(left, right, out, finish)) {
    return;
  } else if (!multiply_padded(left, right, out)) {
    if (multiply_by_cublas(left, right, out, finish)) {
      return;
    }
    if (finish.is_empty() || !multiply_by_cublas(left, right, out, {})) {
      multiply_plainly(left, right, out);
    }
  }
  finish.apply_to(out);
}

void with_finish(const KernelCall& call, const Epilogue& epilogue,
                 FunctionRef<void(const Finish&)> run) {
  std::optional<Dense> bias;
  std::optional<Dense> addend;
  run({epilogue.has_bias ? &bias.emplace(call.in(2)) : nullptr,
       epilogue.has_addend ? &addend.emplace(*call.inputs.back()) : nullptr, epilogue.activation});
}

std::span<const Kernel> matmul_kernels() { return matmul_table; }

}  // namespace reel::detail::gpu
