// Elementwise primitives on float32 and float64.
#include <functional>

#include "cpu/plain_loop.hpp"
#include "cpu/simd/functions.hpp"

namespace reel::detail::host::simd {
namespace {

// A row of an input. A repeated element is read again and again from a vector of copies.
template <class T>
class Row {
 public:
  Row(const Sheet& sheet, int64_t row, T* copies)
      : data_(static_cast<const T*>(sheet.data) + row * sheet.row_stride),
        mask_(sheet.repeats ? 0 : -1) {
    if (!sheet.repeats) return;
    Vector<T>(*data_).store_unaligned(copies);
    data_ = copies;
  }
  const T* at(int64_t column) const { return data_ + (column & mask_); }

 private:
  const T* data_;
  int64_t mask_;
};

template <class Function, class T, std::size_t... input>
[[gnu::flatten]] void vector_loop(const Sheet* sheets, int64_t rows, int64_t columns) {
  T copies[sizeof...(input)][width<T>];
  for (int64_t row = 0; row < rows; ++row) {
    T* out = static_cast<T*>(sheets[0].data) + row * sheets[0].row_stride;
    const Row<T> in[] = {Row<T>(sheets[input + 1], row, copies[input])...};
    across<T>(columns, [&](int64_t i, auto lanes) {
      lanes.store(out + i, Function{}(lanes.load(in[input].at(i))...));
    });
  }
}

template <class Function, std::size_t... input>
constexpr FloatLoops vector_loops(std::string_view primitive) {
  return {primitive, vector_loop<Function, float, input...>,
          vector_loop<Function, double, input...>};
}

template <class Function>
constexpr FloatLoops unary(std::string_view primitive, Function /*function*/) {
  return vector_loops<Function, 0>(primitive);
}

template <class Function>
constexpr FloatLoops binary(std::string_view primitive, Function /*function*/) {
  return vector_loops<Function, 0, 1>(primitive);
}

template <class Function>
constexpr FloatLoops ternary(std::string_view primitive, Function /*function*/) {
  return vector_loops<Function, 0, 1, 2>(primitive);
}

template <class Function>
constexpr FloatLoops comparison(std::string_view primitive, Function /*function*/) {
  return {primitive, plain_loop<Function, bool, float, float>,
          plain_loop<Function, bool, double, double>};
}

using xsimd::select;

constexpr FloatLoops table[] = {
    binary("AddV2", std::plus()),
    binary("Sub", std::minus()),
    binary("Mul", std::multiplies()),
    binary("RealDiv", std::divides()),
    binary("Maximum", []<class V>(V a, V b) { return larger(a, b); }),
    binary("Minimum", []<class V>(V a, V b) { return smaller(a, b); }),
    unary("Neg", std::negate()),
    unary("Abs", []<class V>(V x) { return xsimd::abs(x); }),
    unary("Sign", []<class V>(V x) { return select(x > V(0), V(1), select(x < V(0), V(-1), x)); }),
    unary("Square", []<class V>(V x) { return x * x; }),
    unary("Sqrt", []<class V>(V x) { return xsimd::sqrt(x); }),
    binary("SqrtGrad", []<class V>(V y, V dy) { return select(dy == V(0), dy, dy / (y + y)); }),
    unary("Rsqrt", []<class V>(V x) { return V(1) / xsimd::sqrt(x); }),
    unary("Exp", []<class V>(V x) { return exponential(x); }),
    unary("Log", []<class V>(V x) { return xsimd::log(x); }),
    unary("Tanh", []<class V>(V x) { return xsimd::tanh(x); }),
    binary("TanhGrad", []<class V>(V y, V dy) { return dy * xsimd::fnma(y, y, V(1)); }),
    unary("Sigmoid", []<class V>(V x) { return logistic(x); }),
    binary("SigmoidGrad", []<class V>(V y, V dy) { return dy * y * (V(1) - y); }),
    unary("Relu", []<class V>(V x) { return select(x <= V(0), V(0), x); }),
    binary("ReluGrad", []<class V>(V dy, V y) { return select(y > V(0), dy, V(0)); }),
    ternary("GradientDescentStep", []<class V>(V w, V g, V rate) { return w - g * rate; }),
    comparison("Equal", std::equal_to()),
    comparison("NotEqual", std::not_equal_to()),
    comparison("Less", std::less()),
    comparison("LessEqual", std::less_equal()),
    comparison("Greater", std::greater()),
    comparison("GreaterEqual", std::greater_equal()),
    {"SelectV2", plain_loop<Choose, float, bool, float, float>,
     plain_loop<Choose, double, bool, double, double>},
};

}  // namespace

std::span<const FloatLoops> elementwise_loops() { return table; }

}  // namespace reel::detail::host::simd
