// The elementwise primitives on floats, and on bools as 0 and 1: X(opcode, inputs, result from a,
// b, c).
#pragma once

// These also get a kernel of their own for each type, with vector loads.
#define REEL_COMMON_OPS(X)               \
  X(add, 2, a + b)                       \
  X(subtract, 2, a - b)                  \
  X(multiply, 2, (a * b))                \
  X(divide, 2, a / b)                    \
  X(maximum, 2, larger(a, b))            \
  X(minimum, 2, smaller(a, b))           \
  X(negative, 1, -a)                     \
  X(square, 1, (a * a))                  \
  X(sqrt, 1, sqrt(a))                    \
  X(rsqrt, 1, 1 / sqrt(a))               \
  X(exp, 1, exp(a))                      \
  X(log, 1, log(a))                      \
  X(tanh, 1, tanh(a))                    \
  X(tanh_grad, 2, b* fma(-a, a, T{1}))   \
  X(sigmoid, 1, logistic(a))             \
  X(sigmoid_grad, 2, (b * a) * (1 - a))  \
  X(relu, 1, a <= 0 ? 0 : a)             \
  X(relu_grad, 2, b > 0 ? a : 0)         \
  X(gelu_tanh, 1, a* gelu_gate(a))       \
  X(gelu_tanh_grad, 2, b* gelu_slope(a)) \
  X(descent_step, 3, a - (b * c))

#define REEL_OTHER_OPS(X)                                 \
  X(abs, 1, fabs(a))                                      \
  X(sign, 1, a > 0 ? 1 : a < 0 ? -1 : a)                  \
  X(floor, 1, floor(a))                                   \
  X(ceil, 1, ceil(a))                                     \
  X(round, 1, rint(a))                                    \
  X(floor_divide, 2, floor_quotient(a, b))                \
  X(mod, 2, floor_mod(a, b))                              \
  X(sqrt_grad, 2, b == 0 ? b : b / (a + a))               \
  X(gelu, 1, normal_below(a) * a)                         \
  X(gelu_grad, 2, b*(normal_below(a) + times_density(a))) \
  X(softplus, 1, larger(a, T{0}) + log1p(exp(-fabs(a))))  \
  X(pow, 2, b == 2 ? a * a : pow(a, b))                   \
  X(expm1, 1, expm1(a))                                   \
  X(log1p, 1, log1p(a))                                   \
  X(sin, 1, sin(a))                                       \
  X(cos, 1, cos(a))                                       \
  X(tan, 1, tan(a))                                       \
  X(arcsin, 1, asin(a))                                   \
  X(arccos, 1, acos(a))                                   \
  X(arctan, 1, atan(a))                                   \
  X(arctan2, 2, atan2(a, b))                              \
  X(sinh, 1, sinh(a))                                     \
  X(cosh, 1, cosh(a))                                     \
  X(arcsinh, 1, asinh(a))                                 \
  X(arccosh, 1, acosh(a))                                 \
  X(arctanh, 1, atanh(a))                                 \
  X(erf, 1, erf(a))                                       \
  X(erfc, 1, erfc(a))                                     \
  X(lgamma, 1, lgamma(a))                                 \
  X(equal, 2, a == b)                                     \
  X(not_equal, 2, a != b)                                 \
  X(less, 2, a < b)                                       \
  X(less_equal, 2, a <= b)                                \
  X(greater, 2, a > b)                                    \
  X(greater_equal, 2, a >= b)                             \
  X(select, 3, a != 0 ? b : c)                            \
  X(invert, 1, 1 - a)                                     \
  X(bitwise_and, 2, (a * b))                              \
  X(bitwise_or, 2, larger(a, b))                          \
  X(bitwise_xor, 2, a != b)

#define REEL_REAL_OPS(X) REEL_COMMON_OPS(X) REEL_OTHER_OPS(X)
