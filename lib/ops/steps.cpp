#include "ops/steps.hpp"

#include "ops/all.hpp"

namespace reel::detail {
namespace {

// The inputs are `states` tensors and a gradient, all of one shape, and then scalars,
// which are float32 for 16-bit tensors.
template <std::size_t states>
void infer_step(Inputs in, Attributes /*attributes*/, Specs& out) {
  require(in[0], Accepts::floats);
  for (std::size_t i = 1; i < in.size(); ++i) {
    const DType dtype = i <= states ? in[0].dtype() : computed_as(in[0].dtype());
    if (in[i].dtype() != dtype) fail("input {} must be {}, got {}", i, dtype, describe(in[i]));
    require_shape(in[i], i <= states ? in[0].shape() : Shape(),
                  i <= states ? "the gradient" : "the learning rate");
  }
  out.resize(states, {in[0].dtype(), in[0].shape()});
}

}  // namespace

REEL_PRIMITIVE(descent_step_op){
    .name = "GradientDescentStep",
    .function = "SGD",
    .opcode = Opcode::descent_step,
    .infer = infer_step<1>,
    .overwrites = Overwrites::matching_input,
    .decompose = [](Inputs in, Attributes) -> Tensors {
      return {in[0] - cast(cast(in[1], in[2].dtype()) * in[2], in[0].dtype())};
    },
};

REEL_PRIMITIVE(adam_step_op){
    .name = "AdamStep",
    .function = "Adam",
    .opcode = Opcode::adam_step,
    .infer = infer_step<3>,
    .overwrites = Overwrites::matching_input,
    .decompose = [](Inputs in, Attributes attributes) -> Tensors {
      const auto [beta1, beta2] = attributes.as<AdamAttributes>();
      const DType dtype = in[0].dtype();
      const Tensor m = in[1] + (in[3] - in[1]) * (1 - tensor(beta1, dtype));
      const Tensor v = in[2] + (square(in[3]) - in[2]) * (1 - tensor(beta2, dtype));
      const DType wide = in[4].dtype();
      const Tensor weight = in.size() > 6 ? cast(cast(in[0], wide) * in[6], dtype) : in[0];
      return {weight - cast(cast(m, wide) * in[4] / (sqrt(cast(v, wide)) + in[5]), dtype), m, v};
    },
};

}  // namespace reel::detail
