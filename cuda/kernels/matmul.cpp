// Matrix products: by cuBLAS, or else by plain sums.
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

void matmul(const KernelCall& call) {
  multiply(call.in(0), call.in(1), call.attributes.as<MatmulAttributes>(), call.out());
  if (call.inputs.size() == 3) {
    add_to(call.out(), call.in(2));
  }
}

constexpr Kernel matmul_table[] = {
    {"MatMul", matmul},
    {"MatMulAdd", matmul},
};

}  // namespace

void multiply(const Array& a, const Array& b, MatmulAttributes turned, const Array& out) {
  const Array left = as_factor(a, turned.transpose_a, out);
  const Array right = as_factor(b, turned.transpose_b, out);
  if (left.size == 0) {
    return clear(out);
  }
  if (multiply_by_cublas(left, right, out)) {
    return;
  }
  std::array strides{left.strides, right.strides, out.strides};
  const Whole a_step = std::exchange(strides[0].back(), 0);
  const Whole b_step = std::exchange(strides[1][out.rank() - 2], 0);
  for_each_layout<3>(out.shape, strides, [&](const Layout<3>& layout) {
    const auto in_type = [&]<class C>(C /*type*/) {
      launch_items(layout.size, PlainProduct<C>{layout, elements_in(a), elements_in(b),
                                                elements_in(out), left.shape[-1], a_step, b_step});
    };
    is_floating(out.dtype) ? in_type(0.0) : in_type(Unsigned{0});
  });
}

std::span<const Kernel> matmul_kernels() { return matmul_table; }

}  // namespace reel::detail::gpu
