// The primitives that multiply matrices, and plain sums for what no faster kernel takes.
#include <optional>

#include "device/layout.hpp"

namespace reel::detail::gpu {
namespace {

// A thread for each element of the result.
template <class C>
struct PlainProduct {
  REEL_DEVICE void operator()(Whole i) const {
    Whole at[3];
    layout.locate(i, at);
    if constexpr (is_real<C>) {
      if (mends && is_finite(out.get<C>(at[2]))) {
        return;
      }
    }
    C sum = 0;
    for (Whole k = 0; k < depth; ++k) {
      const C factor = a.get<C>(at[0] + k * a_step);
      sum += mends && factor == 0 ? 0 : factor * b.get<C>(at[1] + k * b_step);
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
  bool mends;
};

void matmul(const KernelCall& call) {
  multiply(call.in(0), call.in(1), call.attributes.as<MatmulAttributes>(), call.out());
}

void matmul_no_nan(const KernelCall& call) {
  multiply_no_nan(call.in(0), call.in(1), call.attributes.as<MatmulAttributes>(), call.out());
}

void fused_matmul(const KernelCall& call) {
  Array matrix = call.out();
  matrix.lay_out({matrix.size / matrix.shape[-1], matrix.shape[-1]});
  with_finish(call, [&](const Finish& finish) {
    multiply(call.in(0), call.in(1), call.attributes.as<WithEpilogue<MatmulAttributes>>().plain,
             matrix, finish);
  });
}

constexpr Kernel matmul_table[] = {
    {Opcode::matmul, matmul},
    {Opcode::matmul_no_nan, matmul_no_nan},
    {.opcode = Opcode::fused_matmul,
     .run = fused_matmul,
     .prepare = prepare_epilogue<MatmulAttributes>},
};

}  // namespace

void multiply_plainly(const Array& a, const Array& b, const Array& out, bool mends) {
  std::array strides{a.strides, b.strides, out.strides};
  const Whole a_step = std::exchange(strides[0].back(), 0);
  const Whole b_step = std::exchange(strides[1][out.rank() - 2], 0);
  for_each_layout<3>(out.shape, strides, [&](const Layout<3>& layout) {
    const auto in_type = [&]<class C>(C /*type*/) {
      launch_items(layout.size,
                   PlainProduct<C>{layout, elements_in(a), elements_in(b), elements_in(out),
                                   a.shape[-1], a_step, b_step, mends});
    };
    is_floating(out.dtype) ? in_type(0.0) : in_type(Unsigned{0});
  });
}

void with_finish(const KernelCall& call, FunctionRef<void(const Finish&)> run) {
  const auto& epilogue = *static_cast<const Epilogue*>(call.prepared);
  std::optional<Dense> bias;
  std::optional<Dense> addend;
  run({epilogue.has_bias ? &bias.emplace(call.in(2)) : nullptr,
       epilogue.has_addend ? &addend.emplace(*call.inputs.back()) : nullptr, epilogue.activation});
}

std::span<const Kernel> matmul_kernels() { return matmul_table; }

}  // namespace reel::detail::gpu
