#include "ops/draws.hpp"

#include <array>
#include <bit>

#include "core/philox.hpp"
#include "ops/all.hpp"

namespace reel::detail {
namespace {

constexpr Primitive sampler(Opcode opcode, std::string_view name, std::string_view function) {
  return {.name = name,
          .function = function,
          .opcode = opcode,
          .infer = [](Inputs in, Attributes attributes, Specs& out) {
            if (in[0].size() != 3 || in[0].dtype() != uint64 || in[0].rank() != 1) {
              require_key(in[0]);
            }
            out.push_back({attributes.as<TypeAttributes>().dtype, shape_from(in[1])});
          }};
}

// How a gamma sample x moves with its concentration a, while its quantile stays (Figurnov and
// others, 2018). That is x times the integral of (log x + s - digamma(a)) exp(a s - x expm1(s)),
// from s = 0 to either infinity. A double-exponential rule takes it toward the side on which it
// decays.
Tensor gamma_slope(const Tensor& sample, const Tensor& concentration) {
  constexpr double step = 1.0 / 12;
  const Tensor t = arange(-3.5, 4, step, float64);
  const Tensor nodes = exp(t - exp(-t));
  const Tensor weights = nodes * (1 + exp(-t)) * step;

  const Tensor x = expand_dims(sample, -1);
  const Tensor a = expand_dims(concentration, -1);
  const Tensor side = cast(x > a + 1, float64) * 2 - 1;
  const Tensor reach = stop_gradient(side / (relu(side * (x - a)) + minimum(a, sqrt(a))));
  const Tensor s = reach * nodes;
  return sample *
         sum((log(x) - digamma(a) + s) * exp(a * s - x * expm1(s)) * (reach * weights), -1);
}

}  // namespace

void require_key(const Tensor& key) {
  if (key.dtype() != uint64) fail("the key must be uint64, got {}", describe(key));
  require_shape(key, {2}, "the key");
}

// (key, sizes, range)
REEL_PRIMITIVE(uniform_int_op) = sampler(Opcode::uniform_int, "StatelessRandomUniformInt", "");

// (key, sizes, low, high)
REEL_PRIMITIVE(remainders_op) = sampler(Opcode::remainders, "StatelessRandomUniformIntV2", "");

REEL_PRIMITIVE(scramble_op){
    .name = "StatelessRandomGetKeyCounter",
    .function = "",
    .infer =
        [](Inputs in, Attributes, Specs& out) {
          require(in[0], Accepts::integers);
          require_shape(in[0], {2}, "the seed");
          out.push_back({uint64, {2}});
        },
    .run = [](Inputs in, Attributes) -> Tensors {
      const auto seed = in[0].to_vector<std::uint64_t>();
      return {tensor(
          std::bit_cast<std::array<std::uint64_t, 2>>(philox(scrambling_key, seed[1], seed[0])))};
    },
};

// (key, concentration)
REEL_PRIMITIVE(gamma_op){
    .name = "StatelessRandomGammaV2",
    .function = "",
    .opcode = Opcode::gamma,
    .infer =
        [](Inputs in, Attributes, Specs& out) {
          require_key(in[0]);
          out.push_back({float64, in[1].shape()});
        },
    .gradient =
        [](Backward& b) { b.give(1, [&] { return b.grad() * gamma_slope(b.out(), b.in(1)); }); },
};

REEL_PRIMITIVE(uniform_op) = sampler(Opcode::uniform, "StatelessRandomUniform", "random::uniform");
REEL_PRIMITIVE(normal_op) = sampler(Opcode::normal, "StatelessRandomNormal", "random::normal");
REEL_PRIMITIVE(truncated_normal_op) = sampler(Opcode::truncated_normal, "StatelessTruncatedNormal",
                                              "random::truncated_normal");

Tensor draw(Distribution distribution, const Tensor& key, const Sizes& shape, DType dtype) {
  constexpr std::array samplers = {&uniform_op, &normal_op, &truncated_normal_op};
  return apply(*samplers[static_cast<std::size_t>(distribution)], {key, shape.tensor()},
               TypeAttributes{dtype});
}

Tensor draw_below(const Tensor& key, const Sizes& shape, const Tensor& range) {
  return apply(uniform_int_op, {key, shape.tensor(), range}, TypeAttributes{uint64});
}

Tensor draw_remainders(const Tensor& key, const Sizes& shape, const Tensor& low,
                       const Tensor& high) {
  require_same_type(low, high);
  known_integers(low);
  for (const Tensor& bound : {low, high}) require_shape(bound, {}, "a bound");
  return apply(remainders_op, {key, shape.tensor(), low, high}, TypeAttributes{low.dtype()});
}

Tensor scrambled_key(const Tensor& seed) { return apply(scramble_op, {seed}); }

Tensor draw_gamma(const Tensor& key, const Tensor& concentration) {
  return apply(gamma_op, {key, concentration});
}

}  // namespace reel::detail
