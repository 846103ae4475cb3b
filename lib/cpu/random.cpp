#include <algorithm>

#include "core/samplers.hpp"
#include "cpu/kernels.hpp"

namespace reel::detail::host {
namespace {

DrawKey key_in(const Array& words) {
  return {words.as<std::uint64_t>(), words.strides[0], words.size};
}

template <class T, Draws<T> (*sample)(DrawKey, std::uint64_t)>
void fill(const KernelCall& call) {
  constexpr auto per_block = static_cast<int64_t>(std::tuple_size_v<Draws<T>>);
  const DrawKey key = key_in(call.in(0));
  const Array& out = call.out();
  parallel_for(ceil_div(out.size, per_block), grain_for(64), [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      const int64_t at = block * per_block;
      std::copy_n(sample(key, block).data(), std::min(per_block, out.size - at), out.as<T>() + at);
    }
  });
}

// Fills the output with `sample(key, i)`.
template <class T, class Sample>
void fill_each(const KernelCall& call, const Sample& sample) {
  const DrawKey key = key_in(call.in(0));
  parallel_for(call.out().size, grain_for(64), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      call.out().as<T>()[i] = sample(key, i);
    }
  });
}

void fill_integers(const KernelCall& call) {
  const std::uint64_t range = *call.in(2).as<std::uint64_t>();
  fill_each<std::uint64_t>(call,
                           [&](DrawKey key, int64_t i) { return integer_below(key, i, range); });
}

template <class T>
void fill_remainders(const KernelCall& call) {
  const T low = *call.in(2).as<T>();
  const T high = *call.in(3).as<T>();
  if (low >= high) {
    fail("the low bound must be below the high one");
  }
  fill_each<T>(call, [&](DrawKey key, int64_t i) { return remainder_draw(key, i, low, high); });
}

void fill_gamma(const KernelCall& call) {
  const Dense concentrations(call.in(1));
  fill_each<double>(call, [&](DrawKey key, int64_t i) {
    return gamma_sample(key, i, concentrations.as<double>()[i]);
  });
}

constexpr Kernel random_table[] = {
    {Opcode::uniform_int, fill_integers},
    {Opcode::remainders,
     [](const KernelCall& call) {
       call.out().dtype == int32 ? fill_remainders<std::int32_t>(call)
                                 : fill_remainders<int64_t>(call);
     }},
    {Opcode::gamma, fill_gamma},
    {Opcode::uniform, by_float_type<fill<float, uniform_draws>, fill<double, uniform_draws>>},
    {Opcode::normal, by_float_type<fill<float, normal_draws>, fill<double, normal_draws>>},
    {Opcode::truncated_normal,
     by_float_type<fill<float, truncated_normal_draws>, fill<double, truncated_normal_draws>>},
};

}  // namespace

std::span<const Kernel> random_kernels() { return random_table; }

}  // namespace reel::detail::host
