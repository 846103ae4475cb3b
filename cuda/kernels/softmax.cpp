// Softmax on what a chain does not take: small inputs, very long rows, and float64.
#include "device/rows.hpp"

namespace reel::detail::gpu {
namespace {

template <class C>
struct SoftmaxRows {
  REEL_DEVICE void operator()(Whole row, const Team& team) const {
    const Whole first = row * columns + team.member;
    const Whole end = (row + 1) * columns;
    C largest = -INFINITY;
    for (Whole at = first; at < end; at += team.size) {
      largest = larger(largest, x[at]);
    }
    largest = team.joined(largest, [](C a, C b) { return larger(a, b); });
    C sum = 0;
    for (Whole at = first; at < end; at += team.size) {
      sum += exp(x[at] - largest);
    }
    sum = team.sum(sum);
    const C log_sum = log(sum);
    for (Whole at = first; at < end; at += team.size) {
      y.set(at, logarithm ? x[at] - largest - log_sum : exp(x[at] - largest) / sum);
    }
  }

  Reals<C> x;
  Reals<C> y;
  Whole columns;
  bool logarithm;
};

template <class C>
struct SoftmaxGradRows {
  REEL_DEVICE void operator()(Whole row, const Team& team) const {
    const Whole first = row * columns + team.member;
    const Whole end = (row + 1) * columns;
    C dot = 0;
    for (Whole at = first; at < end; at += team.size) {
      dot += y[at] * dy[at];
    }
    dot = team.sum(dot);
    for (Whole at = first; at < end; at += team.size) {
      dx.set(at, (dy[at] - dot) * y[at]);
    }
  }

  Reals<C> y;
  Reals<C> dy;
  Reals<C> dx;
  Whole columns;
};

template <class Row>
void launch_on_rows_of(const Array& x, const Row& row) {
  if (x.size != 0) {
    launch_rows(x.size / x.shape[-1], x.shape[-1], row);
  }
}

template <class C, bool logarithm>
void softmax(const KernelCall& call) {
  if (run_as_chain(logarithm ? Opcode::log_softmax : Opcode::softmax, call.inputs, call.outputs)) {
    return;
  }
  const Dense x(call.in(0));
  launch_on_rows_of(
      x, SoftmaxRows<C>{reals_in<C>(x), reals_in<C>(call.out()), x.shape[-1], logarithm});
}

template <class C>
void softmax_grad(const KernelCall& call) {
  if (run_as_chain(Opcode::softmax_grad, call.inputs, call.outputs)) {
    return;
  }
  const Dense y(call.in(0));
  const Dense dy(call.in(1));
  launch_on_rows_of(
      y, SoftmaxGradRows<C>{reals_in<C>(y), reals_in<C>(dy), reals_in<C>(call.out()), y.shape[-1]});
}

constexpr Kernel softmax_table[] = {
    {Opcode::softmax, by_real_type<softmax<float, false>, softmax<double, false>>},
    {Opcode::log_softmax, by_real_type<softmax<float, true>, softmax<double, true>>},
    {Opcode::softmax_grad, by_real_type<softmax_grad<float>, softmax_grad<double>>},
};

}  // namespace

std::span<const Kernel> softmax_kernels() { return softmax_table; }

}  // namespace reel::detail::gpu
