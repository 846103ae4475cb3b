// A pass over [rows, columns] in which each thread keeps to the same few columns. So it loads what
// belongs to a column once, and keeps a column's sum in a register.
#pragma once

#include "device/functions.hpp"
#include "device/lanes.hpp"

namespace reel::detail::gpu {

// One thread's share, `N` columns wide.
template <int N>
class Tile {
 public:
  REEL_DEVICE explicit Tile(const Tiling& tiling)
      : sizes(tiling),
        level(thread_index() / tiling.across),
        part(static_cast<unsigned>(block_index()) / static_cast<unsigned>(tiling.bands)),
        column(((block_index() - part * tiling.bands) * tiling.across + thread_index() -
                level * tiling.across) *
               N),
        has_columns(column < tiling.columns && level < tiling.down) {}

  // All of a block make the same number of turns, so that they can meet at barriers.
  REEL_DEVICE Whole first_row() const { return part * sizes.down + level; }
  REEL_DEVICE Whole row_step() const { return sizes.parts * sizes.down; }
  REEL_DEVICE bool block_has(Whole row) const { return row - level < sizes.rows; }
  REEL_DEVICE bool has(Whole row) const { return has_columns && row < sizes.rows; }

  // Joins `K` values over the threads of a row, and gives each the results. The row must lie in one
  // band, of whole warps or of a power of two.
  template <int K, class Join>
  REEL_DEVICE Lanes<float, K> join_across(Lanes<float, K> values, const Join& join) {
    REEL_UNROLL
    for (int mask = warp_threads / 2; mask > 0; mask /= 2) {
      if (mask < sizes.across) {
        values = lanes_of<K>([&](int k) { return join(values[k], shuffled(values[k], mask)); });
      }
    }
    if (sizes.across <= warp_threads) {
      return values;
    }
    // Two sets in turn, so that one barrier is enough.
    REEL_SHARED Lanes<float, K> by_warp[2][most_block_threads / warp_threads];
    turn_ = 1 - turn_;
    if (thread_index() % warp_threads == 0) {
      by_warp[turn_][thread_index() / warp_threads] = values;
    }
    barrier();
    const int warps = sizes.across / warp_threads;
    const Lanes<float, K>* shares = &by_warp[turn_][level * warps];
    values = shares[0];
    for (int warp = 1; warp < warps; ++warp) {
      values = lanes_of<K>([&](int k) { return join(values[k], shares[warp][k]); });
    }
    return values;
  }

  // Joins each column's values over the block, into its row of `partials`, which are [parts,
  // columns].
  template <class Value, class Join>
  REEL_DEVICE void join_down(Lanes<Value, N> values, const Join& join, Value* partials) const {
    // A block that is more than one row high is no larger than the usual one.
    REEL_SHARED Value given[N][block_threads];
    for (int left = sizes.down; left > 1; left = (left + 1) / 2) {
      const int gap = (left + 1) / 2;
      barrier();
      if (level >= gap && level < left) {
        REEL_UNROLL
        for (int j = 0; j < N; ++j) {
          given[j][thread_index() - gap * sizes.across] = values[j];
        }
      }
      barrier();
      if (level + gap < left) {
        values = lanes_of<N>([&](int j) { return join(values[j], given[j][thread_index()]); });
      }
    }
    if (level == 0 && has_columns) {
      REEL_UNROLL
      for (int j = 0; j < N; ++j) {
        partials[part * sizes.columns + column + j] = values[j];
      }
    }
  }

  Tiling sizes;
  int level;  // its row in the block
  Whole part;
  Whole column;
  bool has_columns;

 private:
  int turn_ = 0;
};

}  // namespace reel::detail::gpu
