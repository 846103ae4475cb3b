// The one reduction: along the middle axis of [outer, length, inner], in an order that the sizes
// fix.
//
// A job has a `Value`, and members `none()`, `load(position, index on the axis, column)`,
// `join(earlier, later)` and `finish(position in the result, value)`.
#pragma once

#include <bit>

#include "device/launch.hpp"

namespace reel::detail::gpu {

// Threads form tiles, `across` columns by `down` rows. Each tile reduces one part of the axis.
template <class Job>
struct ReducePass {
  using Value = typename Job::Value;
  static constexpr bool cooperates = true;
  static constexpr int most_per_thread = 64;  // which keeps sums accurate
  static constexpr Whole columns_that_fill_a_gpu = 1 << 13;
  static constexpr int loads_at_once = 4;

  ReducePass(const Job& work, const Around& sizes)
      : job(work),
        length(sizes.length),
        inner(sizes.inner),
        // A narrow tile still reads whole sectors, and spreads few columns over more threads.
        across(static_cast<int>(std::bit_ceil<Unsigned>(
            std::min<Whole>(inner, sizes.outer * inner < columns_that_fill_a_gpu ? 8 : 32)))),
        down(static_cast<int>(
            std::bit_ceil<Unsigned>(std::min<Whole>(ceil_div(length, 8), block_threads / across)))),
        per_thread(share_of(sizes, down)),
        parts(std::max<Whole>(ceil_div(length, Whole{down} * per_thread), 1)),
        bands(ceil_div(inner, across)),
        tiles(sizes.outer * parts * bands) {}

  // If there is a second pass anyway, a small job spreads over more threads.
  static int share_of(const Around& sizes, Whole down) {
    constexpr Whole elements_that_fill_a_gpu = 1 << 21;
    const bool spreads = sizes.length > down * most_per_thread &&
                         sizes.outer * sizes.length * sizes.inner < elements_that_fill_a_gpu;
    return spreads ? 2 * loads_at_once : most_per_thread;
  }

  REEL_DEVICE void operator()() const {
    REEL_SHARED Value values[block_threads];
    const int own = thread_index();
    const int row = own / across % down;
    const int per_block = block_threads / (across * down);
    for (Whole first = block_index() * per_block; first < tiles;
         first += block_count() * per_block) {
      const Whole tile = first + own / (across * down);
      const Whole column = tile % bands * across + own % across;
      const bool is_inside = tile < tiles && column < inner;
      values[own] = is_inside ? own_share(tile / bands, row, column) : job.none();
      for (int gap = down / 2; gap > 0; gap /= 2) {
        barrier();
        if (row < gap) {
          values[own] = job.join(values[own], values[own + gap * across]);
        }
      }
      if (is_inside && row == 0) {
        const Whole at = tile / bands * inner + column;
        partial != nullptr ? static_cast<void>(partial[at] = values[own])
                           : job.finish(at, values[own]);
      }
      barrier();
    }
  }

  REEL_DEVICE Value own_share(Whole part, int row, Whole column) const {
    const Whole begin = part % parts * down * per_thread;
    const Whole end = smaller(begin + Whole{down} * per_thread, length);
    const Whole start = part / parts * length * inner + column;
    Value value = job.none();
    const auto load = [&](Whole k) {
      const Whole at = start + k * inner;
      return earlier != nullptr ? earlier[at] : job.load(at, k, column);
    };
    Whole k = begin + row;
    REEL_ROLLED
    for (; k + (loads_at_once - 1) * down < end; k += loads_at_once * down) {
      const auto loaded = lanes_of<loads_at_once>([&](int j) { return load(k + j * down); });
      REEL_UNROLL
      for (int j = 0; j < loads_at_once; ++j) {
        value = job.join(value, loaded[j]);
      }
    }
    REEL_ROLLED
    for (; k < end; k += down) {
      value = job.join(value, load(k));
    }
    return value;
  }

  Job job;
  Whole length;
  Whole inner;
  int across;
  int down;
  int per_thread;
  Whole parts;
  Whole bands;
  Whole tiles;
  const Value* earlier = nullptr;  // the last pass's, in place of the job's input
  Value* partial = nullptr;        // for the next pass, in place of its result
};

template <class Job>
void reduce(const Job& job, const Around& sizes, const typename Job::Value* earlier = nullptr) {
  using Value = typename Job::Value;
  if (sizes.outer * sizes.inner == 0) {
    return;
  }
  ReducePass<Job> pass(job, sizes);
  pass.earlier = earlier;
  const Whole blocks = ceil_div(pass.tiles * pass.across * pass.down, block_threads);
  if (pass.parts == 1) {
    return launch(blocks, pass);
  }
  const Temporary partial = room_for<Value>(sizes.outer * pass.parts * sizes.inner);
  pass.partial = typed<Value>(partial);
  launch(blocks, pass);
  reduce(job, {sizes.outer, pass.parts, sizes.inner}, pass.partial);
}

// What a job that makes two sums at once inherits.
template <class C>
struct TwoSums {
  struct Value {
    C first;
    C second;
  };

  static REEL_DEVICE Value none() { return {0, 0}; }
  static REEL_DEVICE Value join(Value a, Value b) {
    return {a.first + b.first, a.second + b.second};
  }
};

}  // namespace reel::detail::gpu
