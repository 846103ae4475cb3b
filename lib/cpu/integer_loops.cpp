// Built with -fwrapv, so that overflow wraps.
#include "cpu/integer_loops.hpp"

#include <functional>

#include "cpu/plain_loop.hpp"

namespace reel::detail::host {
namespace {

template <class LoopFor>
constexpr IntegerLoops for_each_type(std::string_view primitive, LoopFor loop_for) {
  IntegerLoops loops{primitive, {}};
  for (std::size_t type = 0; type < dtype_count; ++type) {
    with_element_type(static_cast<DType>(type), [&]<class T>() {
      if constexpr (std::is_integral_v<T>) loops.by_type[type] = loop_for(Stored<T>());
    });
  }
  return loops;
}

template <class F>
constexpr IntegerLoops unary(std::string_view primitive, F /*function*/) {
  return for_each_type(primitive, []<class T>(T) { return &plain_loop<F, T, T>; });
}

template <class F>
constexpr IntegerLoops binary(std::string_view primitive, F /*function*/) {
  return for_each_type(primitive, []<class T>(T) { return &plain_loop<F, T, T, T>; });
}

template <class F>
constexpr IntegerLoops comparison(std::string_view primitive, F /*function*/) {
  return for_each_type(primitive, []<class T>(T) { return &plain_loop<F, bool, T, T>; });
}

constexpr IntegerLoops integer_table[] = {
    binary("AddV2", std::plus()),
    binary("Sub", std::minus()),
    binary("Mul", std::multiplies()),
    binary("Maximum", []<class T>(T a, T b) { return std::max(a, b); }),
    binary("Minimum", []<class T>(T a, T b) { return std::min(a, b); }),
    unary("Neg", std::negate()),
    unary("Abs", []<class T>(T x) { return x > 0 ? +x : -x; }),
    unary("Sign", []<class T>(T x) { return x > 0 ? 1 : -static_cast<int>(x != 0); }),
    unary("Square", []<class T>(T x) { return x * x; }),
    unary("Relu", []<class T>(T x) { return std::max(x, T{0}); }),
    comparison("Equal", std::equal_to()),
    comparison("NotEqual", std::not_equal_to()),
    comparison("Less", std::less()),
    comparison("LessEqual", std::less_equal()),
    comparison("Greater", std::greater()),
    comparison("GreaterEqual", std::greater_equal()),
    for_each_type("SelectV2", []<class T>(T) { return &plain_loop<Choose, T, bool, T, T>; }),
};

}  // namespace

std::span<const IntegerLoops> integer_loops() { return integer_table; }

}  // namespace reel::detail::host
