// Softmax on what a chain does not take: small inputs, very long rows, and float64.
#include "device/rows.hpp"

namespace reel::detail::gpu {
namespace {

// Of the first `columns` of a row, times `scale`: the largest, and the sum of exp(x - largest).
template <class C>
struct Exponentials {
  REEL_DEVICE Exponentials(Reals<C> x, Whole start, Whole columns, C scale, const Team& team) {
    for (Whole k = team.member; k < columns; k += team.size) {
      largest = larger(largest, x[start + k] * scale);
    }
    largest = team.joined(largest, [](C a, C b) { return larger(a, b); });
    for (Whole k = team.member; k < columns; k += team.size) {
      sum += exp(x[start + k] * scale - largest);
    }
    sum = team.sum(sum);
  }

  C largest = -INFINITY;
  C sum = 0;
};

template <class C>
struct SoftmaxRows {
  REEL_DEVICE void operator()(Whole row, const Team& team) const {
    const Whole start = row * columns;
    const Whole seen = causal_rows == 0 ? columns : smaller(row % causal_rows + 1, columns);
    const Exponentials<C> all(x, start, seen, scale, team);
    const C log_sum = log(all.sum);
    for (Whole k = team.member; k < columns; k += team.size) {
      const C shifted = x[start + k] * scale - all.largest;
      y.set(start + k, k >= seen ? 0 : logarithm ? shifted - log_sum : exp(shifted) / all.sum);
    }
  }

  Reals<C> x;
  Reals<C> y;
  Whole columns;
  bool logarithm = false;
  C scale = 1;
  Whole causal_rows = 0;  // of a matrix whose rows see no later columns
};

template <class C>
struct SoftmaxGradRows {
  REEL_DEVICE void operator()(Whole row, const Team& team) const {
    const Whole first = row * columns + team.member;
    const Whole end = (row + 1) * columns;
    C dot = 0;
    for (Whole at = first; at < end; at += team.size) {
      dot += is_left_out(at) ? 0 : y[at] * dy[at];
    }
    dot = team.sum(dot);
    for (Whole at = first; at < end; at += team.size) {
      dx.set(at, is_left_out(at) ? 0 : (dy[at] - dot) * y[at] * scale);
    }
  }

  REEL_DEVICE bool is_left_out(Whole at) const { return skips_zeros && y[at] == 0; }

  Reals<C> y;
  Reals<C> dy;
  Reals<C> dx;
  Whole columns;
  C scale;
  bool skips_zeros;
};

template <class Row>
void launch_on_rows_of(const Array& x, const Row& row) {
  if (x.size != 0) {
    launch_rows(x.size / x.shape[-1], x.shape[-1], row);
  }
}

template <class C, bool logarithm>
void softmax(const KernelCall& call) {
  if (run_as_chain(logarithm ? "LogSoftmax" : "Softmax", call.inputs, call.outputs)) {
    return;
  }
  const Dense x(call.in(0));
  launch_on_rows_of(
      x, SoftmaxRows<C>{reals_in<C>(x), reals_in<C>(call.out()), x.shape[-1], logarithm});
}

template <class C, bool skips_zeros>
void through_softmax(const Array& y, const Array& dy, double scale, const Array& dx) {
  launch_on_rows_of(y, SoftmaxGradRows<C>{reals_in<C>(y), reals_in<C>(dy), reals_in<C>(dx),
                                          y.shape[-1], static_cast<C>(scale), skips_zeros});
}

template <class C>
void softmax_grad(const KernelCall& call) {
  if (run_as_chain("SoftmaxGrad", call.inputs, call.outputs)) {
    return;
  }
  through_softmax<C, false>(Dense(call.in(0)), Dense(call.in(1)), 1, call.out());
}

template <class C>
void weigh_as(const Array& scores, AttentionAttributes how) {
  launch_on_rows_of(
      scores, SoftmaxRows<C>{reals_in<C>(scores), reals_in<C>(scores), scores.shape[-1], false,
                             static_cast<C>(how.scale), how.causal ? scores.shape[-2] : 0});
}

constexpr Kernel softmax_table[] = {
    {"Softmax", by_real_type<softmax<float, false>, softmax<double, false>>},
    {"LogSoftmax", by_real_type<softmax<float, true>, softmax<double, true>>},
    {"SoftmaxGrad", by_real_type<softmax_grad<float>, softmax_grad<double>>},
};

}  // namespace

void weigh_scores(const Array& scores, AttentionAttributes how) {
  (scores.dtype == float64 ? weigh_as<double> : weigh_as<float>)(scores, how);
}

void unweigh_scores(const Array& weights, const Array& gradient, double scale) {
  (weights.dtype == float64 ? through_softmax<double, true>
                            : through_softmax<float, true>)(weights, gradient, scale, gradient);
}

std::span<const Kernel> softmax_kernels() { return softmax_table; }

}  // namespace reel::detail::gpu
