#include "trace/rewrite/rules.hpp"

#include <algorithm>

namespace reel::detail {
namespace {

// Within a stage, the first rule that matches wins.
struct AllRewriteRules : RewriteRules {
  AllRewriteRules() {
    for (const auto subject :
         {transpose_rewrites, norm_rewrites, activation_rewrites, attention_rewrites,
          decomposition_rewrites, product_rewrites, gradient_rewrites, column_sum_rewrites,
          update_rewrites, epilogue_rewrites}) {
      std::ranges::move(subject(), std::back_inserter(*this));
    }
  }
};

}  // namespace

std::span<const RewriteRule> rewrite_rules() { return immortal<AllRewriteRules>(); }

}  // namespace reel::detail
