#include "ops/draws.hpp"

#include <array>

#include "ops/rules.hpp"

namespace reel::detail {
namespace {

constexpr Primitive sampler(std::string_view name, std::string_view function) {
  return {.name = name,
          .function = function,
          .infer = [](Inputs in, Attributes attributes, Specs& out) {
            if (in[0].dtype() != uint64) fail("the key must be uint64, got {}", describe(in[0]));
            require_shape(in[0], {2}, "the key");
            out.push_back({attributes.as<TypeAttributes>().dtype, shape_from(in[1])});
          }};
}

}  // namespace

REEL_PRIMITIVE(uniform_op) = sampler("StatelessRandomUniform", "random::uniform");
REEL_PRIMITIVE(normal_op) = sampler("StatelessRandomNormal", "random::normal");
REEL_PRIMITIVE(truncated_normal_op) = sampler("StatelessTruncatedNormal",
                                              "random::truncated_normal");

Tensor draw(Distribution distribution, const Tensor& key, const Sizes& shape, DType dtype) {
  constexpr std::array samplers = {&uniform_op, &normal_op, &truncated_normal_op};
  return apply(*samplers[static_cast<std::size_t>(distribution)], {key, shape.tensor()},
               TypeAttributes{dtype});
}

}  // namespace reel::detail
