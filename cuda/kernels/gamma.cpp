// Digamma and its derivatives. They are long, so they stay out of the kernel for all elementwise
// ops, which they would slow.
#include "core/gamma.hpp"

#include "device/launch.hpp"

namespace reel::detail::gpu {
namespace {

struct DigammaItems {
  REEL_DEVICE void operator()(Whole i) const {
    out.set_real(i, digamma_of(x.get<double>(i), BySign()));
  }

  Elements x;
  Elements out;
};

struct PolygammaItems {
  REEL_DEVICE void operator()(Whole i) const {
    const double n = orders[i * order_step];
    out.set_real(i, polygamma_of(n, lgamma(n + 1), x.get<double>(i), BySign()));
  }

  Operand<double> orders;
  Whole order_step;
  Elements x;
  Elements out;
};

void digamma_items(const KernelCall& call) {
  const Dense x(call.in(0));
  launch_items(x.size, DigammaItems{elements_in(x), elements_in(call.out())});
}

void polygamma_items(const KernelCall& call) {
  const Array& out = call.out();
  const auto repeated = [&](const Array& x) {
    return view_of(x, out.shape, {broadcast_strides(x, out.shape)});
  };
  const bool has_one_order = call.in(0).size == 1;
  const Dense orders(has_one_order ? view_of(call.in(0), Shape(), {}) : repeated(call.in(0)));
  const Dense x(repeated(call.in(1)));
  launch_items(out.size, PolygammaItems{Operand<double>(orders), has_one_order ? 0 : 1,
                                        elements_in(x), elements_in(out)});
}

constexpr Kernel gamma_table[] = {
    {Opcode::digamma, digamma_items},
    {.opcode = Opcode::polygamma, .run = polygamma_items, .host_scalars = input_bit(0)},
};

}  // namespace

std::span<const Kernel> gamma_kernels() { return gamma_table; }

}  // namespace reel::detail::gpu
