// The stages of a chain. Each ends in a jump to the next, with the running values as arguments, so
// they never leave the registers. That is nearly as fast as compiled code, and needs no compiler.
#pragma once

#include <array>
#include <utility>

#include "cpu/simd/vector.hpp"

namespace reel::detail::host::simd {

using Register = Vector<float>::register_type;

template <std::size_t>
using Running = Register;

// Walks over the vectors of a batch in one stream.
template <class T>
class Cursor {
 public:
  Cursor(const Stream& stream, int64_t row, int64_t column, int64_t count)
      : next_(static_cast<T*>(stream.data) +
              (row * stream.row_stride + column * stream.column_stride)),
        step_(stream.step),
        count_(count),
        // A temporary always has whole vectors.
        is_whole_(count == width<float> || stream.column_stride == 0) {}

  int64_t count() const { return count_; }
  bool stays() const { return step_ == 0; }

  T* advance() {
    // Or the compiler works out all the addresses first, and runs out of registers.
    T* here = next_;
    asm("" : "+r"(here));
    next_ = here + step_;
    return here;
  }

  Vector<float> load() {
    return is_whole_ ? Whole<float>{}.load(advance()) : Part<float>{count_}.load(advance());
  }

  void store(Vector<float> values) {
    is_whole_ ? Whole<float>{}.store(advance(), values)
              : Part<float>{count_}.store(advance(), values);
  }

 private:
  T* next_;
  int64_t step_;
  int64_t count_;
  bool is_whole_;
};

// Where a chain has got to. `count` lanes of a single vector are in use.
struct Place {
  const Stage& stage;
  const Stream* streams;
  int64_t row;
  int64_t column;
  int64_t count;

  // In the stage's first or second stream.
  template <class T = float>
  Cursor<T> cursor(int which = 0) const {
    return cursor_in<T>(stage.streams[which]);
  }

  template <class T = float>
  Cursor<T> cursor_in(int stream) const {
    return {streams[stream], row, column, count};
  }
};

template <std::size_t size>
using Values = std::array<Vector<float>, size>;

template <std::size_t size, class Change>
[[gnu::always_inline]] inline void for_each(Values<size>& values, const Change& change) {
#pragma GCC unroll 8
  for (std::size_t j = 0; j < size; ++j) {
    change(values[j]);
  }
}

template <std::size_t... i>
using StageFunction = void (*)(const Stage*, const Stream*, int64_t row, int64_t column,
                               int64_t count, Running<i>... values);

// `Work` changes an array of running values.
template <class Work, std::size_t... i>
[[gnu::flatten]] void run_stage(const Stage* stage, const Stream* streams, int64_t row,
                                int64_t column, int64_t count, Running<i>... running) {
  constexpr bool batch = sizeof...(i) > 1;
  {
    // In a block, since nothing whose address was taken may live on in a tail call.
    Values<sizeof...(i)> values{running...};
    const Place place{*stage, streams, row, column, batch ? width<float> : count};
    if (!batch && stage->source != Stage::none) values[0] = place.cursor_in(stage->source).load();
    Work{}(place, values);
    if (!batch && stage->target != Stage::none) place.cursor_in(stage->target).store(values[0]);
    ((running = values[i]), ...);
  }
  const StageCode& next = stage[1].code;
  reinterpret_cast<StageFunction<i...>>(batch ? next.for_batch : next.for_vector)(
      stage + 1, streams, row, column, count, running...);
}

template <class Work>
StageCode stage_code(Work /*work*/) {
  static_assert(batch_vectors == 8);
  return {reinterpret_cast<void (*)()>(&run_stage<Work, 0, 1, 2, 3, 4, 5, 6, 7>),
          reinterpret_cast<void (*)()>(&run_stage<Work, 0>)};
}

// A function of the running values, as operand `running`, and of the stage's streams.
template <class Function, int operands, int running>
struct Apply {
  using V = Vector<float>;

  template <std::size_t size>
  void operator()(const Place& place, Values<size>& values) const {
    if constexpr (operands == 1) {
      for_each(values, [](V& value) { value = Function{}(value); });
    } else if constexpr (operands == 2) {
      Cursor other = place.cursor();
      if (size > 1 && other.stays()) {
        for_each(values, [same = other.load()](V& value) { value = call(value, same); });
      } else {
        for_each(values, [&](V& value) { value = call(value, other.load()); });
      }
    } else {
      Cursor first = place.cursor(0);
      Cursor second = place.cursor(1);
      for_each(values, [&](V& value) { value = call(value, first.load(), second.load()); });
    }
  }

  static V call(V value, V other) {
    return running == 0 ? Function{}(value, other) : Function{}(other, value);
  }

  static V call(V value, V first, V second) {
    return running == 0   ? Function{}(value, first, second)
           : running == 1 ? Function{}(first, value, second)
                          : Function{}(first, second, value);
  }
};

// `loops`, with stages for `Function` of operands 0, 1, ...
template <class Function, int... k>
FloatLoops with_stages(FloatLoops loops) {
  const auto add = [&]<int running>() {
    loops.stages[running] = stage_code(Apply<Function, sizeof...(k), running>());
  };
  (add.template operator()<k>(), ...);
  return loops;
}

ChainLoops chain_loops();

}  // namespace reel::detail::host::simd
