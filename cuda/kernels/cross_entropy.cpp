// Cross entropy and its gradient in one kernel. A language model's logits are its largest tensor,
// so they come from memory once: the second pass over a row finds it in the cache.
#include <optional>
#include <utility>

#include "device/rows.hpp"

namespace reel::detail::gpu {
namespace {

template <Type type>
struct CrossEntropyRows {
  using C = Computed<type>;
  static constexpr int width = widest_load / sizeof(Stored<type>);
  static constexpr int packs_at_once = 4;

  // The sum of exp(x - largest), which is scaled down whenever a larger value comes.
  struct Powers {
    REEL_DEVICE C shift() const { return largest == -INFINITY ? 0 : largest; }

    REEL_DEVICE void raise_to(C value) {
      const C before = std::exchange(largest, value > largest ? value : largest);
      sum *= power(before - shift());
    }

    C largest;
    C sum;
  };

  static REEL_DEVICE C power(C x) {
    if constexpr (sizeof(Stored<type>) == 2) {
      return quick_exp(x);
    } else {
      return exp(x);
    }
  }

  // Calls `visit(column, values)` for a member's share of a row: packs, and single elements where
  // the row's ends are not aligned.
  template <class Visit>
  REEL_DEVICE void walk(Whole start, const Team& team, const Visit& visit) const {
    const Whole head = has_packs ? smaller((width - start % width) % width, classes) : classes;
    const Whole tail = classes - (classes - head) % width;
    for (Whole k = team.member; k < head + classes - tail; k += team.size) {
      const Whole column = k < head ? k : tail + k - head;
      visit(column, Pack<type, 1>::at(x, start + column).unpacked());
    }
    const Whole step = Whole{team.size} * width;
    for (Whole first = head + team.member * width; first < tail; first += packs_at_once * step) {
      const auto packs = lanes_of<packs_at_once>([&](int k) {
        return first + k * step < tail ? Pack<type, width>::at(x, start + first + k * step)
                                       : Pack<type, width>{};
      });
      REEL_UNROLL
      for (int k = 0; k < packs_at_once; ++k) {
        if (first + k * step < tail) {
          visit(first + k * step, packs[k].unpacked());
        }
      }
    }
  }

  REEL_DEVICE Powers powers_in(Whole start, const Team& team) const {
    Powers own{-INFINITY, 0};
    walk(start, team, [&]<int N>(Whole /*column*/, const Lanes<C, N>& values) {
      C largest = values[0];
      REEL_UNROLL
      for (int j = 1; j < N; ++j) {
        largest = values[j] > largest ? values[j] : largest;
      }
      own.raise_to(largest);
      REEL_UNROLL
      for (int j = 0; j < N; ++j) {
        own.sum += power(values[j] - own.shift());
      }
    });
    own.raise_to(team.joined(own.largest, [](C a, C b) { return a > b ? a : b; }));
    return {own.largest, team.sum(own.sum)};
  }

  REEL_DEVICE void operator()(Whole row, const Team& team) const {
    const Whole start = row * classes;
    const auto label = labels.get<Whole>(row);
    const bool is_known = label >= 0 && label < classes;
    // Before any member can overwrite it.
    const C chosen = is_known ? Pack<type, 1>::at(x, start + label).unpacked()[0] : NAN;
    const C scale = scales.data == nullptr ? 1 : scales.get<C>(row * scale_step);
    const Powers all = powers_in(start, team);
    if (team.member == 0) {
      losses.set_real(row, log(all.sum) - (chosen - all.largest));
      if (!is_known) {
        report(fault, Fault::label, label, classes);
      }
    }
    const C inverse = 1 / all.sum;
    walk(start, team, [&]<int N>(Whole column, const Lanes<C, N>& values) {
      const int hit = label >= column && label < column + N ? static_cast<int>(label - column) : -1;
      Pack<type, N>::store(gradient, start + column, lanes_of<N>([&](int j) {
                             const C share = power(values[j] - all.largest) * inverse;
                             return (j == hit ? share - 1 : share) * scale;
                           }));
    });
  }

  const void* x;
  Elements labels;
  Elements scales;  // of each row's gradient, if given
  Whole scale_step;
  Elements losses;
  void* gradient;
  Whole classes;
  bool has_packs;
  Fault* fault;
};

void cross_entropy(const KernelCall& call, const Array& losses, const Array& gradient) {
  // The rows that are worked on at once should stay in the second cache.
  constexpr Whole cached_bytes = 24 << 20;
  const Dense x(call.in(0));
  const Dense labels(call.in(1));
  const std::optional<Dense> scales =
      call.inputs.size() > 2 ? std::optional<Dense>(call.in(2)) : std::nullopt;
  const Whole classes = x.shape[-1];
  const Whole row_bytes = std::max<Whole>(classes * static_cast<Whole>(item_size(x.dtype)), 1);
  with_real_type(x.dtype, [&]<Type type>() {
    launch_rows(labels.size, classes,
                CrossEntropyRows<type>{elements_in(x).data, elements_in(labels),
                                       scales ? elements_in(*scales) : Elements{},
                                       scales && scales->size > 1 ? 1 : 0, elements_in(losses),
                                       elements_in(gradient).data, classes,
                                       is_aligned(x) && is_aligned(gradient), fault_to_report()},
                std::max<Whole>(cached_bytes / row_bytes, 3 * Gpu::current().processors));
  });
}

void losses_first(const KernelCall& call) { cross_entropy(call, call.out(0), call.out(1)); }
void gradient_first(const KernelCall& call) { cross_entropy(call, call.out(1), call.out(0)); }

constexpr Kernel cross_entropy_table[] = {
    {Opcode::sparse_cross_entropy, losses_first},
    {Opcode::mixed_cross_entropy, losses_first},
    {Opcode::scaled_cross_entropy, gradient_first},
};

}  // namespace

std::span<const Kernel> cross_entropy_kernels() { return cross_entropy_table; }

}  // namespace reel::detail::gpu
