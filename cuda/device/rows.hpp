// Kernels in which a team of threads works on each row: a warp for a short one, a block for a long
// one.
#pragma once

#include <cstring>

#include "device/launch.hpp"

namespace reel::detail::gpu {

// `shuffle` for a value of several words.
template <class T>
REEL_DEVICE T shuffled(T value, int mask) {
  unsigned words[sizeof(T) / 4];
  memcpy(words, &value, sizeof(T));
  for (unsigned& word : words) {
    word = shuffle(word, mask);
  }
  memcpy(&value, words, sizeof(T));
  return value;
}

struct Team {
  // Every member gets the result.
  template <class T, class Join>
  REEL_DEVICE T joined(T value, Join join) const {
    for (int mask = warp_threads / 2; mask > 0; mask /= 2) {
      value = join(value, shuffled(value, mask));
    }
    if (size == warp_threads) {
      return value;
    }
    REEL_SHARED T by_warp[block_threads / warp_threads];
    barrier();  // the last call may still be reading
    if (member % warp_threads == 0) {
      by_warp[member / warp_threads] = value;
    }
    barrier();
    value = by_warp[0];
    for (int warp = 1; warp < block_threads / warp_threads; ++warp) {
      value = join(value, by_warp[warp]);
    }
    return value;
  }

  template <class T>
  REEL_DEVICE T sum(T value) const {
    return joined(value, [](T a, T b) { return a + b; });
  }

  int member;
  int size;
};

template <class Row>
struct EachRow {
  static constexpr bool cooperates = true;

  REEL_DEVICE void operator()() const {
    const Team team{thread_index() % team_size, team_size};
    for (Whole i = first_item() / team_size; i < rows; i += item_step() / team_size) {
      row(i, team);
    }
  }

  Whole rows;
  int team_size;
  Row row;
};

// Calls `row(i, team)` on each member of a team, for at most `at_once` rows at a time.
template <class Row>
void launch_rows(Whole rows, Whole columns, const Row& row, Whole at_once = INT64_MAX) {
  const int team_size = columns <= 1024 ? warp_threads : block_threads;
  launch(ceil_div(std::min(rows, at_once) * team_size, block_threads),
         EachRow<Row>{rows, team_size, row});
}

}  // namespace reel::detail::gpu
