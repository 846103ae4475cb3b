#include "core/placement.hpp"
#include "ops/all.hpp"

namespace reel {
namespace detail {

REEL_PRIMITIVE(transfer_op){
    .name = "CopyToDevice",
    .function = "to",
    .infer = like_input<Accepts::anything>,
    // A recorded input has no device yet.
    .gradient =
        [](Backward& b) {
          b.results[0] = b.in().has_value() ? b.grad().to(b.in().device()) : b.grad();
        },
    .keeps = Keeps::inputs,
    .run = [](Inputs in, Attributes attributes) -> Tensors {
      return {alias(moved_to(in[0], attributes.as<DeviceAttributes>().device))};
    },
};

}  // namespace detail

Tensor Tensor::to(Device device) const {
  using namespace detail;
  if (has_value() && this->device() == device && listeners.recorder == nullptr) {
    return *this;
  }
  return apply(transfer_op, {*this}, DeviceAttributes{device});
}

}  // namespace reel
