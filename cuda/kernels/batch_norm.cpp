#include "device/reduce.hpp"

namespace reel::detail::gpu {
namespace {

// Two passes: sums around 0 give a centre, and sums around that give moments which do not cancel.
template <class C>
struct ChannelMoments : TwoSums<C> {
  using Value = typename TwoSums<C>::Value;

  REEL_DEVICE Value load(Whole at, Whole /*row*/, Whole channel) const {
    const C distance = x[at] - (is_second ? centres[channel] : 0);
    return {distance, distance * distance};
  }

  REEL_DEVICE void finish(Whole channel, Value sums) const {
    const C shift = sums.first / rows;
    if (!is_second) {
      centres[channel] = shift;
      return;
    }
    const C spread = larger(sums.second / rows - shift * shift, C{0});
    centres[channel] += shift;
    mean.set(channel, centres[channel]);
    variance.set(channel, spread);
    factors[channel] = scale[channel] / sqrt(spread + epsilon);
  }

  Reals<C> x;
  Reals<C> scale;
  Reals<C> mean;
  Reals<C> variance;
  C* centres;
  C* factors;
  C rows;
  C epsilon;
  bool is_second = false;
};

template <class C>
struct NormalizeChannels {
  REEL_DEVICE void operator()(Whole i) const {
    const Whole channel = i % channels;
    y.set(i, (x[i] - centres[channel]) * factors[channel] + offset[channel]);
  }

  Reals<C> x;
  const C* centres;
  const C* factors;
  Reals<C> offset;
  Reals<C> y;
  Whole channels;
};

// dx = dy gain + (x - mean) slope + shift
template <class C>
struct ChannelLine {
  C mean;
  C gain;
  C slope;
  C shift;
};

template <class C>
struct ChannelGradients : TwoSums<C> {
  using Value = typename TwoSums<C>::Value;

  REEL_DEVICE Value load(Whole at, Whole /*row*/, Whole channel) const {
    return {dy[at], dy[at] * (x[at] - mean[channel])};
  }

  REEL_DEVICE void finish(Whole channel, Value sums) const {
    const C inverse = 1 / sqrt(variance[channel] + epsilon);
    const C gain = scale[channel] * inverse;
    lines[channel] = {mean[channel], gain, -gain * inverse * inverse * sums.second / rows,
                      -gain * sums.first / rows};
    d_scale.set(channel, rows == 0 ? 0 : sums.second * inverse);
    d_offset.set(channel, sums.first);
  }

  Reals<C> x;
  Reals<C> dy;
  Reals<C> scale;
  Reals<C> mean;
  Reals<C> variance;
  Reals<C> d_scale;
  Reals<C> d_offset;
  ChannelLine<C>* lines;
  C rows;
  C epsilon;
};

template <class C>
struct FollowLines {
  REEL_DEVICE void operator()(Whole i) const {
    const ChannelLine<C> line = lines[i % channels];
    dx.set(i, dy[i] * line.gain + (x[i] - line.mean) * line.slope + line.shift);
  }

  Reals<C> x;
  Reals<C> dy;
  const ChannelLine<C>* lines;
  Reals<C> dx;
  Whole channels;
};

Around channels_of(const Array& x) { return {1, x.size / x.shape[-1], x.shape[-1]}; }

// The mean and the variance are the outputs from `first` on.
template <class C>
void find_moments(const KernelCall& call, const Array& x, int first, C* centres, C* factors) {
  const Dense scale(call.in(1));
  const Around sizes = channels_of(x);
  ChannelMoments<C> job{{},
                        reals_in<C>(x),
                        reals_in<C>(scale),
                        reals_in<C>(call.out(first)),
                        reals_in<C>(call.out(first + 1)),
                        centres,
                        factors,
                        static_cast<C>(sizes.length),
                        static_cast<C>(call.attributes.as<NormAttributes>().epsilon)};
  reduce(job, sizes);
  job.is_second = true;
  reduce(job, sizes);
}

// A plan asks for these in float32 only.
void batch_statistics(const KernelCall& call) {
  const Temporary centres = room_for<float>(call.out().size);
  find_moments(call, Dense(call.in(0)), 0, typed<float>(centres), typed<float>(call.out(2)));
}

template <class C>
void batch_norm(const KernelCall& call) {
  const Dense x(call.in(0));
  const Dense offset(call.in(2));
  const Temporary memory = room_for<C>(2 * offset.size);
  C* centres = typed<C>(memory);
  find_moments(call, x, 1, centres, centres + offset.size);
  launch_items(x.size,
               NormalizeChannels<C>{reals_in<C>(x), centres, centres + offset.size,
                                    reals_in<C>(offset), reals_in<C>(call.out()), offset.size});
}

template <class C>
void batch_norm_grad(const KernelCall& call) {
  const Dense x(call.in(0));
  const Dense dy(call.in(1));
  const Dense scale(call.in(2));
  const Dense mean(call.in(3));
  const Dense variance(call.in(4));
  const Around sizes = channels_of(x);
  const Temporary memory = room_for<ChannelLine<C>>(sizes.inner);
  auto* lines = typed<ChannelLine<C>>(memory);
  reduce(ChannelGradients<C>{{},
                             reals_in<C>(x),
                             reals_in<C>(dy),
                             reals_in<C>(scale),
                             reals_in<C>(mean),
                             reals_in<C>(variance),
                             reals_in<C>(call.out(1)),
                             reals_in<C>(call.out(2)),
                             lines,
                             static_cast<C>(sizes.length),
                             static_cast<C>(call.attributes.as<NormAttributes>().epsilon)},
         sizes);
  launch_items(x.size, FollowLines<C>{reals_in<C>(x), reals_in<C>(dy), lines,
                                      reals_in<C>(call.out()), sizes.inner});
}

constexpr Kernel batch_norm_table[] = {
    {"FusedBatchNorm", by_real_type<batch_norm<float>, batch_norm<double>>},
    {"BatchStatistics", batch_statistics},
    {"FusedBatchNormGrad", by_real_type<batch_norm_grad<float>, batch_norm_grad<double>>},
};

}  // namespace

std::span<const Kernel> batch_norm_kernels() { return batch_norm_table; }

}  // namespace reel::detail::gpu
