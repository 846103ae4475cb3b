#include "device/launch.hpp"

namespace reel::detail::gpu {
namespace {

template <class C>
struct AdamUpdate {
  REEL_DEVICE void operator()(Whole i) const {
    const C g = gradient[i];
    const C mean = fma(g - m[i], 1 - beta1, m[i]);
    const C square = fma(g * g - v[i], 1 - beta2, v[i]);
    new_weight.set(i, weight[i] - mean * rate[0] / (sqrt(square) + epsilon[0]));
    new_m.set(i, mean);
    new_v.set(i, square);
  }

  Reals<C> weight;
  Reals<C> m;
  Reals<C> v;
  Reals<C> gradient;
  Reals<C> new_weight;
  Reals<C> new_m;
  Reals<C> new_v;
  Operand<C> rate;
  Operand<C> epsilon;
  C beta1;
  C beta2;
};

template <class C>
void adam(const KernelCall& call) {
  const auto [beta1, beta2] = call.attributes.as<AdamAttributes>();
  const Dense weight(call.in(0));
  const Dense m(call.in(1));
  const Dense v(call.in(2));
  const Dense gradient(call.in(3));
  launch_items(weight.size, AdamUpdate<C>{reals_in<C>(weight), reals_in<C>(m), reals_in<C>(v),
                                          reals_in<C>(gradient), reals_in<C>(call.out(0)),
                                          reals_in<C>(call.out(1)), reals_in<C>(call.out(2)),
                                          Operand<C>(call.in(4)), Operand<C>(call.in(5)),
                                          static_cast<C>(beta1), static_cast<C>(beta2)});
}

constexpr Kernel optimizer_table[] = {
    {.primitive = "AdamStep",
     .run = by_real_type<adam<float>, adam<double>>,
     .host_scalars = input_bit(4) | input_bit(5)},
};

}  // namespace

std::span<const Kernel> optimizer_kernels() { return optimizer_table; }

}  // namespace reel::detail::gpu
