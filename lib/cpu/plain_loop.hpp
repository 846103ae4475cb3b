// An elementwise loop from a function of scalars, left to the compiler to vectorize. It serves
// integers, and ops whose operands differ in width.
#pragma once

#include <algorithm>
#include <cstddef>
#include <type_traits>
#include <utility>

#include "cpu/loops.hpp"

namespace reel::detail::host {

// Bools are handled as bytes, which vectorize.
template <class T>
using Stored = std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>;

inline constexpr int64_t plain_chunk = 128;

// A row of an input, with a repeated element written out so that one loop serves both cases.
template <class T>
class PlainRow {
 public:
  PlainRow(const LoopOperand& operand, int64_t row, int64_t columns)
      : data_(static_cast<const T*>(operand.data) + row * operand.row_stride),
        repeats_(operand.repeats) {
    if (repeats_) std::fill_n(copies_, std::min(columns, plain_chunk), *data_);
  }
  const T* from(int64_t column) const { return repeats_ ? copies_ : data_ + column; }

 private:
  const T* data_;
  bool repeats_;
  T copies_[plain_chunk];
};

template <class Function, class Out, class... In>
void plain_chunk_loop(int64_t count, Out* out, const In*... in) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) out[i] = static_cast<Out>(Function{}(in[i]...));
}

template <class Function, class Out, class... In>
void plain_loop(const LoopOperand* loop_operands, int64_t rows, int64_t columns) {
  const auto one_row = [columns](Stored<Out>* out, const PlainRow<Stored<In>>&... in) {
    for (int64_t column = 0; column < columns; column += plain_chunk) {
      plain_chunk_loop<Function>(std::min(plain_chunk, columns - column), out + column,
                                 in.from(column)...);
    }
  };
  [&]<std::size_t... i>(std::index_sequence<i...>) {
    for (int64_t row = 0; row < rows; ++row) {
      one_row(static_cast<Stored<Out>*>(loop_operands[0].data) + row * loop_operands[0].row_stride,
              PlainRow<Stored<In>>(loop_operands[i + 1], row, columns)...);
    }
  }(std::index_sequence_for<In...>());
}

struct Choose {
  template <class T>
  T operator()(std::uint8_t condition, T a, T b) const {
    return condition != 0 ? a : b;
  }
};

}  // namespace reel::detail::host
