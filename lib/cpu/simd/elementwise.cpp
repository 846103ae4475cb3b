// Arithmetic, comparisons and activations on float32 and float64.
#include <functional>

#include "cpu/plain_loop.hpp"
#include "cpu/simd/functions.hpp"
#include "cpu/simd/vector_loop.hpp"

namespace reel::detail::host::simd {
namespace {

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
    binary("RealDiv", []<class V>(V a, V b) { return quotient(a, b); }),
    binary("Maximum", []<class V>(V a, V b) { return larger(a, b); }),
    binary("Minimum", []<class V>(V a, V b) { return smaller(a, b); }),
    unary("Neg", std::negate()),
    unary("Abs", []<class V>(V x) { return xsimd::abs(x); }),
    unary("Sign", []<class V>(V x) { return select(x > V(0), V(1), select(x < V(0), V(-1), x)); }),
    unary("Square", []<class V>(V x) { return x * x; }),
    unary("Floor", []<class V>(V x) { return xsimd::floor(x); }),
    unary("Ceil", []<class V>(V x) { return xsimd::ceil(x); }),
    unary("Round", []<class V>(V x) { return xsimd::nearbyint(x); }),
    binary("FloorDiv", []<class V>(V a, V b) { return xsimd::floor(quotient(a, b)); }),
    unary("Softplus",
          []<class V>(V x) { return larger(x, V(0)) + xsimd::log1p(exponential(-xsimd::abs(x))); }),
    unary("Sqrt", []<class V>(V x) { return square_root(x); }),
    binary("SqrtGrad",
           []<class V>(V y, V dy) { return select(dy == V(0), dy, quotient(dy, y + y)); }),
    unary("Rsqrt", []<class V>(V x) { return quotient(V(1), square_root(x)); }),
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

std::span<const FloatLoops> arithmetic_loops() { return table; }

}  // namespace reel::detail::host::simd
