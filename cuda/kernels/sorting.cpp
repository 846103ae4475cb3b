// A bitonic sort, on rows padded to a power of two. No two items are equal, since each holds its
// position, so the order is stable.
#include <bit>

#include "device/launch.hpp"
#include "device/ranks.hpp"

namespace reel::detail::gpu {
namespace {

struct ListRanks {
  REEL_DEVICE void operator()(Whole i) const {
    const Whole position = i % padded;
    const Unsigned flip = descending ? ~Unsigned{0} : 0;
    items[i] = {
        position < length ? rank_of(x, i / padded * length + position) ^ flip : ~Unsigned{0},
        position};
  }

  Elements x;
  Ranked* items;
  Whole length;
  Whole padded;
  bool descending;
};

// One step of the merge of runs of `run` items, on pairs that are `gap` apart.
struct OrderPairs {
  REEL_DEVICE void operator()(Whole pair) const {
    const Whole low = 2 * pair - (pair & (gap - 1));
    const bool rising = (low & (padded - 1) & run) == 0;
    const Ranked a = items[low];
    const Ranked b = items[low + gap];
    if (b.comes_before(a) != rising) {
      return;
    }
    items[low] = b;
    items[low + gap] = a;
  }

  Ranked* items;
  Whole padded;
  Whole run;
  Whole gap;
};

// The steps with small gaps stay within a span, so one block takes many of them.
struct OrderSpans {
  static constexpr bool cooperates = true;
  static constexpr Whole span = 2048;

  REEL_DEVICE void operator()() const {
    for (Whole start = block_index() * span / 2; start < pairs; start += block_count() * span / 2) {
      for (OrderPairs step = first; step.run <= last_run; step.run *= 2) {
        for (step.gap = smaller(step.run, Whole{span}) / 2; step.gap > 0; step.gap /= 2) {
          for (Whole pair = start + thread_index(); pair < smaller(start + span / 2, pairs);
               pair += block_threads) {
            step(pair);
          }
          barrier();
        }
      }
    }
  }

  OrderPairs first;
  Whole last_run;
  Whole pairs;
};

struct TakePositions {
  REEL_DEVICE void operator()(Whole i) const {
    out[i] = items[i / count * padded + i % count].position;
  }

  const Ranked* items;
  Whole* out;
  Whole count;
  Whole padded;
};

struct SearchSorted {
  REEL_DEVICE void operator()(Whole i) const {
    const Unsigned wanted = rank_of(values, i);
    Whole low = 0;
    for (Whole high = length; low < high;) {
      const Whole middle = (low + high) / 2;
      const Unsigned rank = rank_of(sorted, i / per_row * length + middle);
      if (rank < wanted || (past_equals && rank == wanted)) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    out[i] = low;
  }

  Elements sorted;
  Elements values;
  Whole* out;
  Whole length;
  Whole per_row;
  bool past_equals;
};

void ranking(const KernelCall& call) {
  rank_rows(call.in(0), call.attributes.as<RankingAttributes>().descending, call.out());
}

void search_sorted(const KernelCall& call) {
  const Dense sorted(call.in(0));
  const Dense values(call.in(1));
  launch_items(values.size,
               SearchSorted{elements_in(sorted), elements_in(values), typed<Whole>(call.out()),
                            sorted.shape[-1], sorted.rank() == 1 ? values.size : values.shape[-1],
                            call.attributes.as<SearchAttributes>().past_equals});
}

constexpr Kernel sorting_table[] = {
    {"Ranking", ranking},
    {"SearchSorted", search_sorted},
};

}  // namespace

void rank_rows(const Array& x, bool descending, const Array& positions) {
  const Dense dense(x);
  const Whole length = x.shape[-1];
  const auto padded = static_cast<Whole>(std::bit_ceil<Unsigned>(length));
  const Whole count = x.size / length * padded;
  const Temporary memory = room_for<Ranked>(count);
  auto* items = typed<Ranked>(memory);
  launch_items(count, ListRanks{elements_in(dense), items, length, padded, descending});
  constexpr Whole span = OrderSpans::span;
  launch(ceil_div(count, span),
         OrderSpans{{items, padded, 2, 0}, std::min(span, padded), count / 2});
  for (Whole run = 2 * span; run <= padded; run *= 2) {
    for (Whole gap = run / 2; gap >= span; gap /= 2) {
      launch_items(count / 2, OrderPairs{items, padded, run, gap});
    }
    launch(count / span, OrderSpans{{items, padded, run, 0}, run, count / 2});
  }
  launch_items(positions.size,
               TakePositions{items, typed<Whole>(positions), positions.shape[-1], padded});
}

std::span<const Kernel> sorting_kernels() { return sorting_table; }

}  // namespace reel::detail::gpu
