#include <algorithm>
#include <cmath>

#include "cpu/kernels.hpp"

namespace reel::detail::host {
namespace {

// A total order, which plain < is not once there is a NaN.
template <class T>
bool ranks_below(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(b)) return !std::isnan(a);
  }
  return a < b;
}

// Calls `work.operator()<T>()` with a 64-bit type that holds every value of `dtype`.
template <class Work>
void with_widest_type(DType dtype, const Work& work) {
  if (is_floating(dtype)) return work.template operator()<double>();
  if (dtype == uint64) return work.template operator()<std::uint64_t>();
  work.template operator()<int64_t>();
}

void rank_rows(const KernelCall& call) {
  const bool descending = call.attributes.as<RankingAttributes>().descending;
  const int64_t length = call.in(0).shape[-1];
  const int64_t count = call.out().shape[-1];
  with_widest_type(call.in(0).dtype, [&]<class T>() {
    struct Item {
      T value;
      int64_t position;
    };
    const auto comes_first = [descending](const Item& a, const Item& b) {
      if (ranks_below(a.value, b.value)) return !descending;
      return ranks_below(b.value, a.value) ? descending : a.position < b.position;
    };
    const Temporary x(dtype_of<T>, call.in(0));
    parallel_for(x.size / length, grain_for(32 * length), [&](int64_t begin, int64_t end) {
      const Scratch<Item> items(length);
      for (int64_t row = begin; row < end; ++row) {
        for (int64_t i = 0; i < length; ++i) items[i] = {x.as<T>()[row * length + i], i};
        std::nth_element(items.data(), items.data() + count, items.data() + length, comes_first);
        std::sort(items.data(), items.data() + count, comes_first);
        for (int64_t i = 0; i < count; ++i) {
          call.out().as<int64_t>()[row * count + i] = items[i].position;
        }
      }
    });
  });
}

void search_sorted(const KernelCall& call) {
  const bool past_equals = call.attributes.as<SearchAttributes>().past_equals;
  with_widest_type(call.in(0).dtype, [&]<class T>() {
    const Temporary sorted(dtype_of<T>, call.in(0));
    const Temporary values(dtype_of<T>, call.in(1));
    const int64_t length = sorted.shape[-1];
    const int64_t per_row = sorted.rank() == 1 ? values.size : values.shape[-1];
    parallel_for(values.size, grain_for(32), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const T* first = sorted.as<T>() + i / per_row * length;
        const T value = values.as<T>()[i];
        const auto comes_before = [&](T element) {
          return past_equals ? !ranks_below(value, element) : ranks_below(element, value);
        };
        call.out().as<int64_t>()[i] =
            std::partition_point(first, first + length, comes_before) - first;
      }
    });
  });
}

constexpr Kernel sorting_table[] = {{Opcode::ranking, rank_rows},
                                    {Opcode::searchsorted, search_sorted}};

}  // namespace

std::span<const Kernel> sorting_kernels() { return sorting_table; }

}  // namespace reel::detail::host
