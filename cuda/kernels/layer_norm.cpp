// Layer norm on what a chain does not take: small inputs, very long rows, and float64.
#include "device/reduce.hpp"
#include "device/rows.hpp"

namespace reel::detail::gpu {
namespace {

template <class C>
struct RowMoments {
  REEL_DEVICE C normalized(C x) const { return (x - mean) * inverse; }

  C mean;
  C inverse;  // of the standard deviation
};

template <class C>
struct NormedRows {
  NormedRows(const KernelCall& call, const Array& dense, const Array& gains)
      : x(reals_in<C>(dense)),
        scale(reals_in<C>(gains)),
        columns(dense.shape[-1]),
        epsilon(static_cast<C>(call.attributes.as<NormAttributes>().epsilon)) {}

  // The mean over a row of `term(position, column)`.
  template <class Term>
  REEL_DEVICE C mean_of(Whole row, const Team& team, const Term& term) const {
    C sum = 0;
    for (Whole k = team.member; k < columns; k += team.size) {
      sum += term(row * columns + k, k);
    }
    return team.sum(sum) / static_cast<C>(columns);
  }

  REEL_DEVICE RowMoments<C> moments(Whole row, const Team& team) const {
    const C mean = mean_of(row, team, [&](Whole at, Whole) { return x[at]; });
    const C variance =
        mean_of(row, team, [&](Whole at, Whole) { return op::square_fn::of(x[at] - mean); });
    return {mean, 1 / sqrt(variance + epsilon)};
  }

  Reals<C> x;
  Reals<C> scale;
  Whole columns;
  C epsilon;
};

template <class C>
struct LayerNormRows {
  REEL_DEVICE void operator()(Whole row, const Team& team) const {
    const RowMoments<C> moments = in.moments(row, team);
    for (Whole k = team.member; k < in.columns; k += team.size) {
      const Whole at = row * in.columns + k;
      y.set(at, moments.normalized(in.x[at]) * in.scale[k] + offset[k]);
    }
  }

  NormedRows<C> in;
  Reals<C> offset;
  Reals<C> y;
};

template <class C>
struct KeepMoments {
  REEL_DEVICE void operator()(Whole row, const Team& team) const {
    const RowMoments<C> found = in.moments(row, team);
    if (team.member == 0) {
      moments[row] = found;
    }
  }

  NormedRows<C> in;
  RowMoments<C>* moments;
};

template <class C>
struct LayerNormParameterGrad : TwoSums<C> {
  using Value = typename TwoSums<C>::Value;

  REEL_DEVICE Value load(Whole at, Whole row, Whole /*column*/) const {
    return {dy[at] * moments[row].normalized(x[at]), dy[at]};
  }

  REEL_DEVICE void finish(Whole column, Value sums) const {
    d_scale.set(column, sums.first);
    d_offset.set(column, sums.second);
  }

  Reals<C> x;
  Reals<C> dy;
  const RowMoments<C>* moments;
  Reals<C> d_scale;
  Reals<C> d_offset;
};

template <class C>
struct LayerNormGradRows {
  REEL_DEVICE void operator()(Whole row, const Team& team) const {
    const auto scaled = [&](Whole at, Whole k) { return dy[at] * in.scale[k]; };
    const auto normalized = [&](Whole at) { return moments[row].normalized(in.x[at]); };
    const C shift = in.mean_of(row, team, scaled);
    const C slope =
        in.mean_of(row, team, [&](Whole at, Whole k) { return scaled(at, k) * normalized(at); });
    for (Whole k = team.member; k < in.columns; k += team.size) {
      const Whole at = row * in.columns + k;
      dx.set(at, (scaled(at, k) - shift - normalized(at) * slope) * moments[row].inverse);
    }
  }

  NormedRows<C> in;
  Reals<C> dy;
  const RowMoments<C>* moments;
  Reals<C> dx;
};

template <class C>
void layer_norm(const KernelCall& call) {
  if (run_as_chain(Opcode::layer_norm, call.inputs, call.outputs,
                   call.attributes.as<NormAttributes>().epsilon)) {
    return;
  }
  const Dense x(call.in(0));
  const Dense scale(call.in(1));
  const Dense offset(call.in(2));
  launch_rows(x.size / scale.size, scale.size,
              LayerNormRows<C>{{call, x, scale}, reals_in<C>(offset), reals_in<C>(call.out())});
}

// The input's gradient comes last, since it may overwrite x or dy.
template <class C>
void layer_norm_grad(const KernelCall& call) {
  if (run_as_chain(Opcode::layer_norm_grad, call.inputs, call.outputs,
                   call.attributes.as<NormAttributes>().epsilon)) {
    return;
  }
  const Dense x(call.in(0));
  const Dense dy(call.in(1));
  const Dense scale(call.in(2));
  const NormedRows<C> in(call, x, scale);
  const Whole rows = x.size / in.columns;
  const Temporary memory = room_for<RowMoments<C>>(rows);
  auto* moments = typed<RowMoments<C>>(memory);
  launch_rows(rows, in.columns, KeepMoments<C>{in, moments});
  reduce(
      LayerNormParameterGrad<C>{
          {}, in.x, reals_in<C>(dy), moments, reals_in<C>(call.out(1)), reals_in<C>(call.out(2))},
      {1, rows, in.columns});
  launch_rows(rows, in.columns,
              LayerNormGradRows<C>{in, reals_in<C>(dy), moments, reals_in<C>(call.out())});
}

constexpr Kernel layer_norm_table[] = {
    {Opcode::layer_norm, by_real_type<layer_norm<float>, layer_norm<double>>},
    {Opcode::layer_norm_grad, by_real_type<layer_norm_grad<float>, layer_norm_grad<double>>},
};

}  // namespace

std::span<const Kernel> layer_norm_kernels() { return layer_norm_table; }

}  // namespace reel::detail::gpu
