// Rules for activations that files spell out.
#include <numbers>

#include "trace/rewrite/rules.hpp"

namespace reel::detail {
namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::sqrt2;

struct SpelledGelu {
  Pattern x;
  Pattern whole = product_of(x, Pattern(erf_op, {(x / sqrt2) | (x * (1 / sqrt2))}) + 1, 0.5);
};

struct SpelledGeluTanh {
  static constexpr double cubic = 0.044715;
  static constexpr double slope = sqrt2 * inv_sqrtpi;

  Pattern x;
  Pattern cube = Pattern(pow_op, {x, 3}) | (squared(x) * x);
  Pattern cubic_term = (cube * cubic) | (x * cubic * x * x);
  Pattern factored = product_of(x, slope, ((squared(x) * cubic) | (x * cubic * x)) + 1);
  Pattern whole = product_of(x, Pattern(tanh_op, {((x + cubic_term) * slope) | factored}) + 1, 0.5);
};

template <class Spelled, Tensor (*activation)(const Tensor&)>
bool raise_activation(Rewriter& rewriter, const Instruction& last) {
  const Spelled& form = immortal<Spelled>();
  const int result = last.outputs[0];
  const auto match = Match::of(rewriter, form.whole, result);
  return match && is_wide_float(rewriter.layout(result).dtype) &&
         rewriter.replace(result, activation((*match)[form.x]));
}

}  // namespace

RewriteRules activation_rewrites() {
  using enum RewriteStage;
  return {
      {"raise GELU", raise, {&multiply_op}, raise_activation<SpelledGelu, gelu>},
      {"raise GELU by tanh", raise, {&multiply_op}, raise_activation<SpelledGeluTanh, gelu_tanh>},
  };
}

}  // namespace reel::detail
