// Batch normalization.
#include <algorithm>
#include <cmath>

#include "cpu/channel_blocks.hpp"

namespace reel::detail::host {
namespace {

// Per channel: the mean, the variance, and the factor that scales the centred input.
template <class T>
void find_statistics(const KernelCall& call, const Dense& x, const ChannelBlocks<T>& blocks,
                     T* mean, T* variance, T* factor) {
  const Dense scale(call.in(1));
  const int64_t channels = blocks.channels;
  const auto rows = static_cast<double>(blocks.rows);
  const Scratch<double> centre(channels);
  const Scratch<double> squares(channels);
  blocks.find_moments(x.as<T>(), centre.data(), squares.data());
  const double epsilon = call.attributes.as<NormAttributes>().epsilon;

  for (int64_t c = 0; c < channels; ++c) {
    mean[c] = static_cast<T>(centre[c]);
    variance[c] = static_cast<T>(squares[c] / rows);
    factor[c] = static_cast<T>(scale.as<T>()[c] / std::sqrt(squares[c] / rows + epsilon));
  }
}

template <class T>
void batch_statistics(const KernelCall& call) {
  find_statistics(call, Dense(call.in(0)), ChannelBlocks<T>(call.in(0)), call.out(0).as<T>(),
                  call.out(1).as<T>(), call.out(2).as<T>());
}

template <class T>
void batch_norm(const KernelCall& call) {
  const Dense x(call.in(0));
  const Dense offset(call.in(2));
  const ChannelBlocks<T> blocks(call.in(0));
  const int64_t channels = blocks.channels;
  T* mean = call.out(1).as<T>();
  const Scratch<T> factor(channels);
  find_statistics(call, x, blocks, mean, call.out(2).as<T>(), factor.data());
  blocks.for_each([&](int64_t block, int64_t at) {
    loops<T>().normalize({x.as<T>() + at, mean, factor.data(), offset.as<T>(),
                          call.out().as<T>() + at, blocks.rows_in(block), channels},
                         nullptr, nullptr);
  });
}

template <class T>
void batch_norm_grad(const KernelCall& call) {
  const Dense x(call.in(0));
  const Dense dy(call.in(1));
  const Dense scale(call.in(2));
  const Dense mean(call.in(3));
  const Dense variance(call.in(4));
  const ChannelBlocks<T> blocks(call.in(0));
  const int64_t channels = blocks.channels;
  const auto rows = static_cast<double>(blocks.rows);
  const Scratch<double> sum(channels);
  const Scratch<double> dot(channels);
  blocks.find_gradient_moments(x.as<T>(), dy.as<T>(), mean.as<T>(), sum.data(), dot.data());

  // dx = dy gain + (x - mean) slope + shift
  const double epsilon = call.attributes.as<NormAttributes>().epsilon;
  const Scratch<T> gain(channels);
  const Scratch<T> slope(channels);
  const Scratch<T> shift(channels);
  for (int64_t c = 0; c < channels; ++c) {
    const double inverse = 1 / std::sqrt(variance.as<T>()[c] + epsilon);
    const double factor = scale.as<T>()[c] * inverse;
    call.out(1).as<T>()[c] = static_cast<T>(blocks.rows == 0 ? 0 : dot[c] * inverse);
    call.out(2).as<T>()[c] = static_cast<T>(sum[c]);
    gain[c] = static_cast<T>(factor);
    slope[c] = static_cast<T>(-factor * inverse * inverse * dot[c] / rows);
    shift[c] = static_cast<T>(-factor * sum[c] / rows);
  }
  blocks.for_each([&](int64_t block, int64_t at) {
    loops<T>().normalize({x.as<T>() + at, mean.as<T>(), slope.data(), shift.data(),
                          call.out().as<T>() + at, blocks.rows_in(block), channels},
                         dy.as<T>() + at, gain.data());
  });
}

// A plan asks for these only where they are float32, but the input may have 16 bits.
void float32_statistics(const KernelCall& call) {
  call.in(0).dtype == float32 ? batch_statistics<float>(call)
                              : run_widened(call, batch_statistics<float>);
}

constexpr Kernel normalization_table[] = {
    {Opcode::batch_norm, by_float_type<batch_norm<float>, batch_norm<double>>},
    {Opcode::batch_statistics, float32_statistics},
    {Opcode::batch_norm_grad, by_float_type<batch_norm_grad<float>, batch_norm_grad<double>>},
};

}  // namespace

std::span<const Kernel> normalization_kernels() { return normalization_table; }

}  // namespace reel::detail::host
