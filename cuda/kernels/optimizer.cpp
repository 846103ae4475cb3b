#include "device/launch.hpp"

namespace reel::detail::gpu {
namespace {

// A plan may pass the bfloat16 gradient of a float32 weight as it is.
template <Type type, Type gradient_type, int N>
struct AdamUpdate {
  using C = Computed<type>;
  using State = Pack<type, N>;

  REEL_DEVICE void operator()(Whole pack) const {
    const Whole i = pack * N;
    const auto g = Pack<gradient_type, N>::at(gradient, i).unpacked();
    const auto w = State::at(in[0], i).unpacked();
    const auto m = State::at(in[1], i).unpacked();
    const auto v = State::at(in[2], i).unpacked();
    const C step = rate[0];
    const C floor = epsilon[0];
    const C share = kept[0];
    const auto mean = lanes_of<N>([&](int j) { return fma(g[j] - m[j], 1 - beta1, m[j]); });
    const auto square =
        lanes_of<N>([&](int j) { return fma(g[j] * g[j] - v[j], 1 - beta2, v[j]); });
    State::store(out[0], i, lanes_of<N>([&](int j) {
                   return w[j] * share - mean[j] * step / (sqrt(square[j]) + floor);
                 }));
    State::store(out[1], i, mean);
    State::store(out[2], i, square);
  }

  const void* in[3];  // the weight, m and v
  const void* gradient;
  void* out[3];
  Operand<C> rate;
  Operand<C> epsilon;
  Operand<C> kept;
  C beta1;
  C beta2;
};

template <Type type, Type gradient_type>
void adam_as(const KernelCall& call) {
  using C = Computed<type>;
  const std::array in{Dense(call.in(0)), Dense(call.in(1)), Dense(call.in(2)), Dense(call.in(3))};
  const auto in_packs = [&]<int N>() {
    const auto [beta1, beta2] = call.attributes.as<AdamAttributes>();
    AdamUpdate<type, gradient_type, N> update{
        {in[0].data, in[1].data, in[2].data},
        elements_in(in[3]).data,
        {call.out(0).data, call.out(1).data, call.out(2).data},
        Operand<C>(call.in(4)),
        Operand<C>(call.in(5)),
        call.inputs.size() > 6 ? Operand<C>(call.in(6)) : Operand<C>(C{1}),
        static_cast<C>(beta1),
        static_cast<C>(beta2)};
    launch_items(in[0].size / N, update);
  };
  if constexpr (type == Type::float32) {
    if (in[0].size % 4 == 0 && std::ranges::all_of(in, is_aligned) &&
        std::ranges::all_of(call.outputs, [](const Array* out) { return is_aligned(*out); })) {
      return in_packs.template operator()<4>();
    }
  }
  in_packs.template operator()<1>();
}

void adam(const KernelCall& call) {
  if (call.in(3).dtype != call.in(0).dtype) {
    return adam_as<Type::float32, Type::bfloat16>(call);
  }
  with_real_type(call.in(0).dtype, [&]<Type type>() { adam_as<type, type>(call); });
}

constexpr Kernel optimizer_table[] = {
    {.opcode = Opcode::adam_step,
     .run = adam,
     .host_scalars = input_bit(4) | input_bit(5) | input_bit(6)},
};

}  // namespace

std::span<const Kernel> optimizer_kernels() { return optimizer_table; }

}  // namespace reel::detail::gpu
