// An elementwise loop from a function of vectors.
#pragma once

#include "cpu/simd/vector.hpp"

namespace reel::detail::host::simd {

// A row of an input. A repeated element is read again and again from a vector of copies.
template <class T>
class Row {
 public:
  Row(const LoopOperand& operand, int64_t row, T* copies)
      : data_(static_cast<const T*>(operand.data) + row * operand.row_stride),
        mask_(operand.repeats ? 0 : -1) {
    if (!operand.repeats) return;
    Vector<T>(*data_).store_unaligned(copies);
    data_ = copies;
  }
  const T* at(int64_t column) const { return data_ + (column & mask_); }

 private:
  const T* data_;
  int64_t mask_;
};

template <class Function, class T, std::size_t... input>
[[gnu::flatten]] void vector_loop(const LoopOperand* loop_operands, int64_t rows, int64_t columns) {
  T copies[sizeof...(input)][width<T>];
  for (int64_t row = 0; row < rows; ++row) {
    T* out = static_cast<T*>(loop_operands[0].data) + row * loop_operands[0].row_stride;
    const Row<T> in[] = {Row<T>(loop_operands[input + 1], row, copies[input])...};
    across<T>(columns, [&](int64_t i, auto lanes) {
      lanes.store(out + i, Function{}(lanes.load(in[input].at(i))...));
    });
  }
}

template <class Function, std::size_t... input>
constexpr FloatLoops vector_loops(Opcode opcode) {
  return {opcode, vector_loop<Function, float, input...>, vector_loop<Function, double, input...>};
}

template <class Function>
constexpr FloatLoops unary(Opcode opcode, Function /*function*/) {
  return vector_loops<Function, 0>(opcode);
}

template <class Function>
constexpr FloatLoops binary(Opcode opcode, Function /*function*/) {
  return vector_loops<Function, 0, 1>(opcode);
}

template <class Function>
constexpr FloatLoops ternary(Opcode opcode, Function /*function*/) {
  return vector_loops<Function, 0, 1, 2>(opcode);
}

// The rows of elementwise.cpp and of special.cpp.
std::span<const FloatLoops> arithmetic_loops();
std::span<const FloatLoops> special_loops();

}  // namespace reel::detail::host::simd
