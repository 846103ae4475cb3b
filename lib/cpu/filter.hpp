// A convolution's filter, and the forms in which the methods want it.
#pragma once

#include <optional>

#include "core/weight_cache.hpp"
#include "cpu/kernels.hpp"

namespace reel::detail::host {

template <class T>
class Filter {
 public:
  explicit Filter(WeightView given) : given_(given) {}
  explicit Filter(const T* row_major) : dense_(row_major) {}

  const WeightView& given() const { return given_; }

  // In row-major order. A copy is made only when it is asked for, which a kept form spares.
  const T* dense() const {
    if (dense_ == nullptr) {
      dense_ = copy_.emplace(*given_.array).template as<T>();
    }
    return dense_;
  }

 private:
  WeightView given_{};
  mutable std::optional<Dense> copy_;
  mutable const T* dense_ = nullptr;
};

// `count` elements that `fill` computes from a filter. They are kept with weights that come again,
// and else are scratch. `recipe` tells them from the filter's other forms.
template <class T>
class Packed {
 public:
  template <class Weight>
  Packed(const Filter<Weight>& filter, Attributes recipe, int64_t count, FunctionRef<void(T*)> fill)
      : kept_(derived_if_reused(filter.given(), recipe,
                                [&] {
                                  Tensor form = allocate({dtype_of<T>, {count}});
                                  fill(body(form).as<T>());
                                  return form;
                                })),
        scratch_(kept_.defined() ? 0 : count) {
    if (!kept_.defined()) {
      fill(scratch_.data());
    }
  }

  const T* data() const { return kept_.defined() ? body(kept_).as<T>() : scratch_.data(); }

 private:
  Tensor kept_;
  Scratch<T> scratch_;
};

}  // namespace reel::detail::host
