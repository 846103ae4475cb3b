// What files of rules share. To add a rule, write its function in the file of its subject, list it
// at the end of that file, and give it a row in test/rewrite/rules_test.cpp.
#pragma once

#include <vector>

#include "base/immortal.hpp"
#include "core/op_attributes.hpp"
#include "ops/all.hpp"
#include "ops/named_primitives.hpp"
#include "trace/rewrite/pattern.hpp"

namespace reel::detail {

using RewriteRules = std::vector<RewriteRule>;

RewriteRules activation_rewrites();
RewriteRules attention_rewrites();
RewriteRules column_sum_rewrites();
RewriteRules decomposition_rewrites();
RewriteRules epilogue_rewrites();
RewriteRules gradient_rewrites();
RewriteRules norm_rewrites();
RewriteRules product_rewrites();
RewriteRules transpose_rewrites();
RewriteRules update_rewrites();

// A 16-bit formula rounds after each op, and raising it would drop those roundings.
inline bool is_wide_float(DType dtype) { return dtype == float32 || dtype == float64; }

// Whether `x` has one element for each position along the last axis of `whole`.
inline bool is_per_column(const Body& x, const Body& whole) {
  return x.rank() >= 1 && x.rank() <= whole.rank() && x.size == whole.shape[-1] &&
         x.size == x.shape[-1];
}

}  // namespace reel::detail
