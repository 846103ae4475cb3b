// The stages that move values, and the loop that runs a chain.
#include "cpu/simd/stages.hpp"

#include <algorithm>

namespace reel::detail::host::simd {
namespace {

using V = Vector<float>;
constexpr int64_t lanes = width<float>;

// A stage that calls `Move` with a cursor on its stream, and each running value.
template <class T, class Move>
StageCode moving(Move /*move*/) {
  return stage_code([](const Place& place, auto& values) {
    Cursor<T> cursor = place.cursor<T>();
    for_each(values, [&](V& value) { Move{}(cursor, value); });
  });
}

using Flags = Cursor<std::uint8_t>;

constexpr auto load_floats = [](Cursor<float>& from, V& value) { value = from.load(); };
constexpr auto store_floats = [](Cursor<float>& to, V& value) { to.store(value); };

constexpr auto load_bools = [](Flags& from, V& value) {
  const std::uint8_t* bytes = from.advance();
  const int64_t count = from.count();
  float numbers[lanes] = {};
#pragma omp simd simdlen(lanes)
  for (int64_t i = 0; i < count; ++i) numbers[i] = bytes[i];
  value = V::load_unaligned(numbers);
};

constexpr auto store_bools = [](Flags& to, V& value) {
  std::uint8_t* bytes = to.advance();
  const int64_t count = to.count();
  float numbers[lanes];
  value.store_unaligned(numbers);
#pragma omp simd simdlen(lanes)
  for (int64_t i = 0; i < count; ++i) bytes[i] = static_cast<std::uint8_t>(numbers[i]);
};

constexpr auto load_repeated = [](auto& from, V& value) {
  value = V(static_cast<float>(*from.advance()));
};

// Passes the values through memory to a loop of one input, or of two.
template <int inputs, int running>
struct CallLoop {
  template <std::size_t size>
  void operator()(const Place& place, Values<size>& values) const {
    Values<size> own = values;
    Values<size> other;
    if constexpr (inputs == 2) {
      Cursor from = place.cursor();
      for_each(other, [&](V& value) { value = from.load(); });
    }
    const LoopOperand loop_operands[] = {{own.data(), 0, false},
                                         {running == 0 ? own.data() : other.data(), 0, false},
                                         {running == 0 ? other.data() : own.data(), 0, false}};
    place.stage.loop(loop_operands, 1, place.count * int64_t{size});
    values = own;
  }
};

template <std::size_t... i>
void finish_chain(const Stage*, const Stream*, int64_t, int64_t, int64_t, Running<i>...) {}

void run_chain(const Stage* stages, const Stream* streams, int64_t rows, int64_t columns,
               bool downwards) {
  const Register none = V(0);
  const auto batch = [&](int64_t row, int64_t column) {
    reinterpret_cast<StageFunction<0, 1, 2, 3, 4, 5, 6, 7>>(stages->code.for_batch)(
        stages, streams, row, column, lanes, none, none, none, none, none, none, none, none);
  };
  const auto rest_of_row = [&](int64_t row, int64_t column) {
    for (; column < columns; column += lanes) {
      reinterpret_cast<StageFunction<0>>(stages->code.for_vector)(
          stages, streams, row, column, std::min(lanes, columns - column), none);
    }
  };
  const int64_t height = downwards ? batch_vectors : 1;
  const int64_t length = downwards ? lanes : batch_vectors * lanes;
  int64_t row = 0;
  for (; row + height <= rows; row += height) {
    int64_t column = 0;
    for (; column + length <= columns; column += length) {
      batch(row, column);
    }
    for (int64_t i = 0; i < height; ++i) {
      rest_of_row(row + i, column);
    }
  }
  for (; row < rows; ++row) {
    rest_of_row(row, 0);
  }
#ifdef __AVX__
  // The compiler leaves this out where vectors are arguments. Without it, the scalar code that
  // follows runs several times slower.
  _mm256_zeroupper();
#endif
}

}  // namespace

ChainLoops chain_loops() {
  return {.load = {moving<float>(load_floats), moving<std::uint8_t>(load_bools)},
          .load_repeated = {moving<float>(load_repeated), moving<std::uint8_t>(load_repeated)},
          .store = {moving<float>(store_floats), moving<std::uint8_t>(store_bools)},
          .finish = {reinterpret_cast<void (*)()>(&finish_chain<0, 1, 2, 3, 4, 5, 6, 7>),
                     reinterpret_cast<void (*)()>(&finish_chain<0>)},
          .unary_loop = stage_code(CallLoop<1, 0>()),
          .binary_loop = {stage_code(CallLoop<2, 0>()), stage_code(CallLoop<2, 1>())},
          .run = run_chain};
}

}  // namespace reel::detail::host::simd
