// The elementwise primitives on floats, and on bools as 0 and 1: X(name, inputs, result from a, b,
// c).
#pragma once

// These also get a kernel of their own for each type, with vector loads.
#define REEL_COMMON_OPS(X)             \
  X(AddV2, 2, a + b)                   \
  X(Sub, 2, a - b)                     \
  X(Mul, 2, (a * b))                   \
  X(RealDiv, 2, a / b)                 \
  X(Maximum, 2, larger(a, b))          \
  X(Minimum, 2, smaller(a, b))         \
  X(Neg, 1, -a)                        \
  X(Square, 1, (a * a))                \
  X(Sqrt, 1, sqrt(a))                  \
  X(Rsqrt, 1, 1 / sqrt(a))             \
  X(Exp, 1, exp(a))                    \
  X(Log, 1, log(a))                    \
  X(Tanh, 1, tanh(a))                  \
  X(TanhGrad, 2, b* fma(-a, a, T{1}))  \
  X(Sigmoid, 1, logistic(a))           \
  X(SigmoidGrad, 2, (b * a) * (1 - a)) \
  X(Relu, 1, a <= 0 ? 0 : a)           \
  X(ReluGrad, 2, b > 0 ? a : 0)        \
  X(GeluTanh, 1, a* gelu_gate(a))      \
  X(GeluTanhGrad, 2, b* gelu_slope(a)) \
  X(GradientDescentStep, 3, a - (b * c))

#define REEL_OTHER_OPS(X)                                \
  X(Abs, 1, fabs(a))                                     \
  X(Sign, 1, a > 0 ? 1 : a < 0 ? -1 : a)                 \
  X(Floor, 1, floor(a))                                  \
  X(Ceil, 1, ceil(a))                                    \
  X(Round, 1, rint(a))                                   \
  X(FloorDiv, 2, floor_quotient(a, b))                   \
  X(FloorMod, 2, floor_mod(a, b))                        \
  X(SqrtGrad, 2, b == 0 ? b : b / (a + a))               \
  X(Gelu, 1, normal_below(a) * a)                        \
  X(GeluGrad, 2, b*(normal_below(a) + times_density(a))) \
  X(Softplus, 1, larger(a, T{0}) + log1p(exp(-fabs(a)))) \
  X(Pow, 2, b == 2 ? a * a : pow(a, b))                  \
  X(Expm1, 1, expm1(a))                                  \
  X(Log1p, 1, log1p(a))                                  \
  X(Sin, 1, sin(a))                                      \
  X(Cos, 1, cos(a))                                      \
  X(Tan, 1, tan(a))                                      \
  X(Asin, 1, asin(a))                                    \
  X(Acos, 1, acos(a))                                    \
  X(Atan, 1, atan(a))                                    \
  X(Atan2, 2, atan2(a, b))                               \
  X(Sinh, 1, sinh(a))                                    \
  X(Cosh, 1, cosh(a))                                    \
  X(Asinh, 1, asinh(a))                                  \
  X(Acosh, 1, acosh(a))                                  \
  X(Atanh, 1, atanh(a))                                  \
  X(Erf, 1, erf(a))                                      \
  X(Erfc, 1, erfc(a))                                    \
  X(Lgamma, 1, lgamma(a))                                \
  X(Equal, 2, a == b)                                    \
  X(NotEqual, 2, a != b)                                 \
  X(Less, 2, a < b)                                      \
  X(LessEqual, 2, a <= b)                                \
  X(Greater, 2, a > b)                                   \
  X(GreaterEqual, 2, a >= b)                             \
  X(SelectV2, 3, a != 0 ? b : c)                         \
  X(Invert, 1, 1 - a)                                    \
  X(BitwiseAnd, 2, (a * b))                              \
  X(BitwiseOr, 2, larger(a, b))                          \
  X(BitwiseXor, 2, a != b)

#define REEL_REAL_OPS(X) REEL_COMMON_OPS(X) REEL_OTHER_OPS(X)
