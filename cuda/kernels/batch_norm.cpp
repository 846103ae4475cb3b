#include "device/reduce.hpp"
#include "device/tile.hpp"
#include "tiling.hpp"

namespace reel::detail::gpu {
namespace {

template <class C>
struct Moments {
  C count;
  C mean;
  C squares;  // of the distances from the mean
};

// By the formula of Chan, Golub and LeVeque, in which nothing cancels.
template <class C>
REEL_DEVICE Moments<C> joined(const Moments<C>& a, const Moments<C>& b) {
  if (a.count == 0 || b.count == 0) {
    return a.count == 0 ? b : a;
  }
  const C count = a.count + b.count;
  const C share = b.count / count;
  const C gap = b.mean - a.mean;
  return {count, fma(gap, share, a.mean), fma(gap * gap, a.count * share, a.squares + b.squares)};
}

template <class C>
struct ChannelMoments {
  using Value = Moments<C>;

  static REEL_DEVICE Value none() { return {0, NAN, 0}; }
  static REEL_DEVICE Value join(const Value& a, const Value& b) { return joined(a, b); }
  REEL_DEVICE Value load(Whole at, Whole /*row*/, Whole /*channel*/) const { return {1, x[at], 0}; }

  REEL_DEVICE void finish(Whole channel, const Value& all) const {
    const C spread = all.squares / all.count;
    centres[channel] = all.mean;
    mean.set(channel, all.mean);
    variance.set(channel, spread);
    factors[channel] = scale[channel] / sqrt(spread + epsilon);
  }

  Reals<C> x;
  Reals<C> scale;
  Reals<C> mean;
  Reals<C> variance;
  C* centres;
  C* factors;
  C epsilon;
};

// The first pass over a large input. A thread sums distances from its first row, of which it has
// too few for much to cancel.
template <Type type>
struct PartialMoments {
  static constexpr bool cooperates = true;
  static constexpr int width = 8;
  static constexpr int rows_at_once = 4;
  using Row = Pack<type, width>;

  REEL_DEVICE void operator()() const {
    const Tile<width> tile(tiling);
    const auto fetch = [&](Whole row) {
      return tile.has(row) ? Row::at(x, row * tiling.columns + tile.column) : Row{};
    };
    const Lanes<float, width> origin = fetch(tile.first_row()).unpacked();
    Lanes<float, width> sums{};
    Lanes<float, width> squares{};
    float count = 0;
    const Whole step = tile.row_step();
    for (Whole row = tile.first_row(); tile.has(row); row += rows_at_once * step) {
      const auto rows = lanes_of<rows_at_once>([&](int k) { return fetch(row + k * step); });
      REEL_UNROLL
      for (int k = 0; k < rows_at_once; ++k) {
        if (tile.has(row + k * step)) {
          const Lanes<float, width> values = rows[k].unpacked();
          const auto gaps = lanes_of<width>([&](int j) { return values[j] - origin[j]; });
          sums = lanes_of<width>([&](int j) { return sums[j] + gaps[j]; });
          squares = lanes_of<width>([&](int j) { return fma(gaps[j], gaps[j], squares[j]); });
          ++count;
        }
      }
    }
    const auto own = lanes_of<width>([&](int j) {
      const float shift = sums[j] * (1 / count);
      return Moments<float>{count, origin[j] + shift,
                            larger(fma(-shift, sums[j], squares[j]), 0.F)};
    });
    tile.join_down(
        own, [](const Moments<float>& a, const Moments<float>& b) { return joined(a, b); },
        partials);
  }

  Tiling tiling;
  const void* x;
  Moments<float>* partials;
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
  const ChannelMoments<C> job{reals_in<C>(x),
                              reals_in<C>(scale),
                              reals_in<C>(call.out(first)),
                              reals_in<C>(call.out(first + 1)),
                              centres,
                              factors,
                              static_cast<C>(call.attributes.as<NormAttributes>().epsilon)};
  if constexpr (std::is_same_v<C, float>) {
    if (x.size >= least_tiled && widest_pack(sizes.inner) == 8 && is_aligned(x)) {
      return with_float_type(x.dtype, [&]<Type type>() {
        using Pass = PartialMoments<type>;
        Pass pass{tiling_for(sizes.length, sizes.inner, Pass::width, false), x.data, nullptr};
        share_rows_for_sums(pass.tiling, entry_of<Pass>());
        const Temporary partials = room_for<Moments<C>>(pass.tiling.parts * sizes.inner);
        pass.partials = typed<Moments<C>>(partials);
        launch_tiles(entry_of<Pass>(), pass.tiling, &pass);
        reduce(job, {1, pass.tiling.parts, sizes.inner}, pass.partials);
      });
    }
  }
  reduce(job, sizes);
}

// A plan asks for these only where they are float32.
void batch_statistics(const KernelCall& call) {
  const Temporary centres = room_for<float>(call.out().size);
  find_moments(call, Dense(call.in(0)), 0, typed<float>(centres), typed<float>(call.out(2)));
}

template <class C>
void batch_norm(const KernelCall& call) {
  const Dense x(call.in(0));
  const Dense offset(call.in(2));
  const Temporary centres(computed_as(x.dtype), offset.shape);
  const Temporary factors(centres.dtype, offset.shape);
  find_moments(call, x, 1, typed<C>(centres), typed<C>(factors));
  if (x.size >= least_tiled) {
    const ChainAttributes chain{{{Opcode::subtract, {0, 1}, centres.dtype},
                                 {Opcode::multiply, {4, 2}, centres.dtype},
                                 {Opcode::add, {5, 3}, x.dtype}},
                                {6}};
    run_chain(chain, std::array<const Array*, 4>{&x, &centres, &factors, &offset},
              call.outputs.first(1));
    return;
  }
  launch_items(x.size,
               NormalizeChannels<C>{reals_in<C>(x), typed<C>(centres), typed<C>(factors),
                                    reals_in<C>(offset), reals_in<C>(call.out()), offset.size});
}

// The second chain reads the sums, so those must not have been rounded to 16 bits.
bool batch_norm_grad_in_chains(const KernelCall& call) {
  const double epsilon = call.attributes.as<NormAttributes>().epsilon;
  const Arrays in = call.inputs;
  return call.out(1).dtype == float32 &&
         run_as_chain(Opcode::batch_norm_sums, std::array{in[0], in[1], in[3], in[4]},
                      call.outputs.last(2), epsilon) &&
         run_as_chain(Opcode::batch_norm_input_grad,
                      std::array{in[0], in[1], in[2], in[3], in[4], &call.out(1), &call.out(2)},
                      call.outputs.first(1), epsilon);
}

template <class C>
void batch_norm_grad(const KernelCall& call) {
  if (batch_norm_grad_in_chains(call)) {
    return;
  }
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
    {Opcode::batch_norm, by_real_type<batch_norm<float>, batch_norm<double>>},
    {Opcode::batch_statistics, batch_statistics},
    {Opcode::batch_norm_grad, by_real_type<batch_norm_grad<float>, batch_norm_grad<double>>},
};

}  // namespace

std::span<const Kernel> batch_norm_kernels() { return batch_norm_table; }

}  // namespace reel::detail::gpu
