#include "device/ranks.hpp"
#include "device/reduce.hpp"

namespace reel::detail::gpu {
namespace {

enum class Reduction : std::uint8_t { sum, mean, prod, max, min };

template <class C>
struct ReduceElements {
  using Value = C;
  // Unsigned arithmetic wraps.
  using Wrapping = std::conditional_t<is_real<C>, C, Unsigned>;

  REEL_DEVICE C none() const { return start; }
  REEL_DEVICE C load(Whole at, Whole /*k*/, Whole /*column*/) const { return in.get<C>(at); }

  REEL_DEVICE C join(C a, C b) const {
    if (reduction <= Reduction::mean) {
      return static_cast<C>(static_cast<Wrapping>(a) + static_cast<Wrapping>(b));
    }
    if (reduction == Reduction::prod) {
      return static_cast<C>(static_cast<Wrapping>(a) * static_cast<Wrapping>(b));
    }
    return reduction == Reduction::max ? larger(a, b) : smaller(a, b);
  }

  REEL_DEVICE void finish(Whole at, C value) const {
    out.set(at, reduction == Reduction::mean ? value / count : value);
  }

  Elements in;
  Elements out;
  Reduction reduction;
  C start;
  C count;
};

// The result for no elements.
template <class C>
C start_of(Reduction reduction, DType dtype) {
  if (reduction <= Reduction::prod) {
    return reduction == Reduction::prod ? 1 : 0;
  }
  const float end = reduction == Reduction::max ? -INFINITY : INFINITY;
  if (dtype == boolean) {
    return end > 0 ? 1 : 0;
  }
  return with_element_type(
      dtype, [&]<class T>() { return convert<typename Operand<C>::Host>(convert<T>(end)); });
}

void reduce_flagged(const Array& in, const SmallVector<bool, 8>& flags, Reduction reduction,
                    const Array& out) {
  // The reduced axes move to the last of them, which takes no copy if they are adjacent.
  int last = in.rank() - 1;
  while (last >= 0 && (!flags[last] || in.shape[last] == 1)) {
    --last;
  }
  SmallVector<int, 8> order;
  Around sizes(1, 1, 1);
  for (std::int64_t* size : {&sizes.outer, &sizes.length, &sizes.inner}) {
    for (int axis = 0; axis < in.rank(); ++axis) {
      if (size != (axis > last ? &sizes.inner : flags[axis] ? &sizes.length : &sizes.outer)) {
        continue;
      }
      order.push_back(axis);
      *size *= in.shape[axis];
    }
  }
  if (reduction == Reduction::mean && is_integer(in.dtype) && sizes.length == 0) {
    throw InvalidArgument("integers have no mean over an empty axis");
  }
  const Dense x(permuted(in, {order.data(), order.size()}));
  if (reduction == Reduction::sum && sizes.outer == 1 && sizes.inner >= warp_threads / 4) {
    Array matrix = x;
    Array sums = out;
    matrix.lay_out({sizes.length, sizes.inner});
    sums.lay_out({sizes.inner});
    if (run_as_chain(Opcode::column_sum, std::array<const Array*, 1>{&matrix},
                     std::array<const Array*, 1>{&sums})) {
      return;
    }
  }
  with_computed_type(in.dtype, [&]<class C>() {
    reduce(ReduceElements<C>{elements_in(x), elements_in(out), reduction,
                             start_of<C>(reduction, in.dtype), static_cast<C>(sizes.length)},
           sizes);
  });
}

template <Reduction reduction>
void reduce_listed(const KernelCall& call) {
  const int rank = call.in(0).rank();
  reduce_flagged(call.in(0),
                 call.inputs.size() == 1 ? SmallVector<bool, 8>(rank, true)
                                         : axis_flags(integers_of(call.in(1)), rank),
                 reduction, call.out());
}

void sum_to(const KernelCall& call) {
  reduce_flagged(call.in(0), axes_summed_to(call.in(0).rank(), call.out().shape), Reduction::sum,
                 call.out());
}

// The first of the extremes, or the first NaN.
struct FindExtreme {
  using Value = Ranked;

  static REEL_DEVICE Ranked none() { return {~Unsigned{0}, INT64_MAX}; }
  static REEL_DEVICE Ranked join(Ranked a, Ranked b) { return a.comes_before(b) ? a : b; }

  REEL_DEVICE Ranked load(Whole at, Whole k, Whole /*column*/) const {
    const Unsigned rank = rank_of(in, at);
    return {largest || (in.type >= Type::float16 && rank == rank_of_nan) ? ~rank : rank, k};
  }

  REEL_DEVICE void finish(Whole at, Ranked best) const { out[at] = best.position; }

  Elements in;
  Whole* out;
  bool largest;
};

template <bool largest>
void find_extremes(const KernelCall& call) {
  const Dense x(call.in(0));
  reduce(FindExtreme{elements_in(x), typed<Whole>(call.out()), largest},
         Around(x.shape, checked_axis(call.attributes.as<AxisAttributes>().axis, x.rank())));
}

struct FinishSums {
  using Value = float;
  static constexpr std::size_t most_sums = 4;

  static REEL_DEVICE float none() { return 0; }
  static REEL_DEVICE float join(float a, float b) { return a + b; }
  REEL_DEVICE float load(Whole at, Whole /*k*/, Whole /*column*/) const { return partials[at]; }
  REEL_DEVICE void finish(Whole at, float sum) const {
    sums[at / columns].set_real(at % columns, sum);
  }

  const float* partials;
  Whole columns;
  Elements sums[most_sums];
};

constexpr Kernel reduction_table[] = {
    {.opcode = Opcode::sum, .run = reduce_listed<Reduction::sum>, .host_inputs = input_bit(1)},
    {.opcode = Opcode::mean, .run = reduce_listed<Reduction::mean>, .host_inputs = input_bit(1)},
    {.opcode = Opcode::prod, .run = reduce_listed<Reduction::prod>, .host_inputs = input_bit(1)},
    {.opcode = Opcode::max, .run = reduce_listed<Reduction::max>, .host_inputs = input_bit(1)},
    {.opcode = Opcode::min, .run = reduce_listed<Reduction::min>, .host_inputs = input_bit(1)},
    {.opcode = Opcode::sum_to, .run = sum_to, .host_inputs = input_bit(1)},
    {Opcode::argmax, find_extremes<true>},
    {Opcode::argmin, find_extremes<false>},
};

}  // namespace

void finish_sums(const Array& partials, std::span<const Array* const> sums) {
  for (std::size_t first = 0; first < sums.size(); first += FinishSums::most_sums) {
    const std::size_t count = std::min(FinishSums::most_sums, sums.size() - first);
    FinishSums job{typed<float>(partials) + first * partials.strides[0], partials.shape[2], {}};
    for (std::size_t k = 0; k < count; ++k) {
      job.sums[k] = elements_in(*sums[first + k]);
    }
    reduce(job, {static_cast<std::int64_t>(count), partials.shape[1], partials.shape[2]});
  }
}

std::span<const Kernel> reduction_kernels() { return reduction_table; }

}  // namespace reel::detail::gpu
