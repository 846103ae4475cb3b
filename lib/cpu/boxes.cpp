// Non-max suppression.
#include <algorithm>
#include <vector>

#include "base/fail.hpp"
#include "core/box.hpp"
#include "cpu/kernels.hpp"

namespace reel::detail::host {
namespace {

template <class T>
void suppress_as(const KernelCall& call) {
  const Dense corners(call.in(0));
  const Dense dense_scores(call.in(1));
  const T* scores = dense_scores.as<T>();
  const int64_t limit = *call.in(2).as<int64_t>();
  const T most_overlap = *call.in(3).as<T>();
  if (limit < 0) fail("the limit cannot be {}", limit);

  std::vector<std::int32_t> candidates;
  for (std::int32_t i = 0; i < call.out().size; ++i) {
    if (scores[i] > *call.in(4).as<T>()) candidates.push_back(i);
  }
  std::ranges::sort(candidates, {}, [&](std::int32_t i) { return std::pair(-scores[i], i); });

  auto* chosen = call.out().as<std::int32_t>();
  std::fill_n(chosen, call.out().size, -1);
  std::vector<BoundingBox<T>> kept;
  for (const std::int32_t i : candidates) {
    if (std::ssize(kept) == limit) break;
    const T* at = corners.as<T>() + int64_t{4} * i;
    const auto box = BoundingBox<T>::between(at[0], at[1], at[2], at[3]);
    if (std::ranges::any_of(kept, [&](const BoundingBox<T>& better) {
          return box.overlap(better) > most_overlap;
        })) {
      continue;
    }
    chosen[kept.size()] = i;
    kept.push_back(box);
  }
}

void suppress(const KernelCall& call) {
  if (call.in(0).dtype == float64) return suppress_as<double>(call);
  run_widened(call, suppress_as<float>);
}

constexpr Kernel box_table[] = {{Opcode::suppress, suppress}};

}  // namespace

std::span<const Kernel> box_kernels() { return box_table; }

}  // namespace reel::detail::host
