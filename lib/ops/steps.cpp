#include "ops/steps.hpp"

#include "ops/all.hpp"

namespace reel::detail {
namespace {

// The inputs are `states` tensors and a gradient, all of one shape, and then scalars.
template <std::size_t states>
void infer_step(Inputs in, Attributes /*attributes*/, Specs& out) {
  require(in[0], Accepts::floats);
  for (std::size_t i = 1; i < in.size(); ++i) {
    require_same_type(in[0], in[i]);
    if (i <= states) {
      require_shape(in[i], in[0].shape(), "the gradient");
    } else {
      require_shape(in[i], {}, "the learning rate");
    }
  }
  out.resize(states, {in[0].dtype(), in[0].shape()});
}

}  // namespace

REEL_PRIMITIVE(descent_step_op){
    .name = "GradientDescentStep",
    .function = "SGD",
    .infer = infer_step<1>,
    .overwrites = Overwrites::matching_input,
    .decompose = [](Inputs in, Attributes) -> Tensors { return {in[0] - in[1] * in[2]}; },
};

REEL_PRIMITIVE(adam_step_op){
    .name = "AdamStep",
    .function = "Adam",
    .infer = infer_step<3>,
    .overwrites = Overwrites::matching_input,
    .decompose = [](Inputs in, Attributes attributes) -> Tensors {
      const auto [beta1, beta2] = attributes.as<AdamAttributes>();
      const DType dtype = in[0].dtype();
      const Tensor m = in[1] + (in[3] - in[1]) * (1 - tensor(beta1, dtype));
      const Tensor v = in[2] + (square(in[3]) - in[2]) * (1 - tensor(beta2, dtype));
      return {in[0] - m * in[4] / (sqrt(v) + in[5]), m, v};
    },
};

}  // namespace reel::detail
