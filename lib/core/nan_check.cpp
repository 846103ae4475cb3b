#include "core/nan_check.hpp"

#include <algorithm>
#include <cmath>

#include <reel/debugging.hpp>

#include "core/recorder.hpp"

namespace reel {
namespace detail {
namespace {

bool holds_nan(const Array& array) {
  // A handle has no elements.
  if (!is_floating(array.dtype) || array.data == nullptr) {
    return false;
  }
  const Tensor copy = allocate({float64, array.shape});
  backend_for(array.device).copy(array, body(copy));
  return std::ranges::any_of(copy.data<double>(), [](double x) { return std::isnan(x); });
}

}  // namespace

NanWatch::NanWatch(const Primitive& primitive, std::span<const Array* const> inputs) {
  // A view makes no values, and looking at a NaN through one must stay possible.
  if (!listeners.checks_nan || primitive.view != nullptr || primitive.deferred) {
    return;
  }
  complaint_ = primitive.function.empty() ? fmt::format("{}: ", primitive.name) : "";
  const bool inherited =
      primitive.effect != Effect::none ||
      std::ranges::any_of(inputs, [](const Array* input) { return holds_nan(*input); });
  complaint_ += inherited ? "passed on a NaN from" : "made a NaN from";
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    complaint_ +=
        fmt::format("{} {}", i == 0 ? "" : ",", describe(inputs[i]->dtype, inputs[i]->shape));
  }
}

void NanWatch::check(const Array& output) const {
  if (!complaint_.empty() && holds_nan(output)) {
    fail("{}", complaint_);
  }
}

}  // namespace detail

NanCheck::NanCheck() : was_checking_(std::exchange(detail::listeners.checks_nan, true)) {
  detail::listeners.rewatch();
}

NanCheck::~NanCheck() {
  detail::listeners.checks_nan = was_checking_;
  detail::listeners.rewatch();
}

}  // namespace reel
