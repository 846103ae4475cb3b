// For tests that hold of every optimizer.
#pragma once

#include "support/support.hpp"

namespace reel::test {

using MakeOptimizer = std::function<std::shared_ptr<optim::Optimizer>()>;

template <class Kind>
MakeOptimizer maker_of(Kind (*make)()) {
  return [make] { return std::make_shared<Kind>(make()); };
}

inline std::vector<MakeOptimizer> all_optimizers() {
  using namespace optim;
  return {maker_of(+[] { return SGD(); }),
          maker_of(+[] { return Momentum(); }),
          maker_of(+[] { return RMSProp({.centered = true}); }),
          maker_of(+[] { return Adagrad(); }),
          maker_of(+[] { return Adadelta(); }),
          maker_of(+[] { return AdamW(); }),
          maker_of(+[] { return LAMB(); }),
          maker_of(+[] { return Accumulated(Momentum(), 2); }),
          maker_of(+[] { return LossScaled(Adam(), {.initial = 4, .growth_steps = 50}); })};
}

inline Tensors values_in(const Store& store) {
  Tensors values;
  for (const Variable& variable : store.variables()) values.push_back(variable.read() * 1);
  return values;
}

inline Verdict all_same(const Tensors& got, const Tensors& wanted) {
  if (got.size() != wanted.size()) return {"the numbers of variables differ"};
  for (std::size_t i = 0; i < got.size(); ++i) {
    if (Verdict verdict = same(got[i], wanted[i]); !verdict) return verdict;
  }
  return {};
}

}  // namespace reel::test
