// Random ops. Uniform and normal numbers are TensorFlow's own, from the same seeds.
#include <reel/random.hpp>

#include "ops/draws.hpp"
#include "ops/state.hpp"
#include "state/context.hpp"
#include "state/generator.hpp"
#include "trace/formats/tensorflow/import/rules/shared.hpp"

namespace reel::detail {
namespace {

constexpr int philox_algorithm = 1;
constexpr int threefry_algorithm = 2;

// The op gets a generator of its own, which each run moves past all the bits that it could use.
Tensor next_own_key(const Op& op, const Tensor& count) {
  if (listeners.recorder == nullptr || current_context().recorder != listeners.recorder) {
    fail("the ranks of its inputs must be known");
  }
  constexpr std::int64_t blocks_per_value = 256;
  const std::array seeds{static_cast<std::uint64_t>(op.integer("seed", 0)),
                         static_cast<std::uint64_t>(op.integer("seed2", 0)), std::uint64_t{0}};
  const Tensor generator = make_generator(3, [seeds] {
    const Unobserved unobserved;
    return seeds[0] != 0 || seeds[1] != 0 ? tensor(seeds)
                                          : concat({first_state({}), zeros({1}, uint64)});
  });
  const Tensor step = cast(joined({0, 0, count * blocks_per_value}), uint64);
  return apply(assign_add_op, {generator, step}) - step;
}

// For the draws whose numbers are reel's own.
random::Seed own_seed(const Op& op) {
  const Tensor key = next_own_key(op, tensor(1, int64));
  return stack({key(0), key(1) + key(2)});
}

Tensor key_for(const Op& op, const Tensor& sizes) {
  shape_from(sizes);
  if (!op.node().op().starts_with("Stateless")) return next_own_key(op, prod(sizes));
  if (!op.node().op().ends_with("V2")) return scrambled_key(op[1]);
  if (op[3].has_value() && op.constant_axis(3) == threefry_algorithm) {
    fail<Unimplemented>("it uses the Threefry generator");
  }
  return stack({op[1](0), op[2](1), op[2](0)});
}

template <Distribution distribution>
Values drawn(const Op& op) {
  const DType dtype = op.type("dtype", float32);
  if (!is_floating(dtype)) fail("needs a floating-point type, got {}", dtype);
  const Tensor sizes = sizes_at(op, 0);
  Tensor values = draw(distribution, key_for(op, sizes), sizes, computed_as(dtype));
  // A 16-bit number is made of the lowest bits.
  if (distribution == Distribution::uniform && is_half_type(dtype)) {
    values = mod(values * (dtype == float16 ? 0x1p13 : 0x1p16), 1);
  }
  return cast(values, dtype);
}

Values drawn_integers(const Op& op) {
  const Tensor sizes = sizes_at(op, 0);
  return draw_remainders(key_for(op, sizes), sizes, op[-2], op[-1]);
}

Values shuffled(const Op& op) {
  if (op[0].rank() == 0) return op[0];
  if (op[0].shape().has_rank()) return random::shuffle(op[0], own_seed(op));
  const Tensor sizes = joined({shape_of(op[0]), 1});
  const Tensor rows = reshape(op[0], joined({sizes(0), prod(sizes(Slice{1}))}));
  return reshape(random::shuffle(rows, own_seed(op)), shape_of(op[0]));
}

Values key_and_counter(const Op& op) {
  const Tensor key = scrambled_key(op[0]);
  Values values{key(Slice{0, 1}), key * tensor({0, 1}, uint64)};
  if (op.is("StatelessRandomGetKeyCounterAlg")) values.emplace_back(tensor(philox_algorithm));
  return values;
}

constexpr Rule random_table[] = {
    {"RandomUniform StatelessRandomUniform StatelessRandomUniformV2", drawn<Distribution::uniform>},
    {"RandomStandardNormal StatelessRandomNormal StatelessRandomNormalV2",
     drawn<Distribution::normal>},
    {"TruncatedNormal StatelessTruncatedNormal StatelessTruncatedNormalV2",
     drawn<Distribution::truncated_normal>},
    {"RandomUniformInt StatelessRandomUniformInt StatelessRandomUniformIntV2", drawn_integers},
    {"StatelessRandomGetKeyCounter StatelessRandomGetKeyCounterAlg", key_and_counter},
    {"StatelessRandomGetAlg", [](const Op&) { return tensor(philox_algorithm); }},
    {"RandomShuffle", shuffled},
    {"Multinomial",
     [](const Op& op) {
       return cast(random::categorical(with_rank(op[0], 2), count_at(op, 1), own_seed(op)),
                   op.type("output_dtype", int64));
     }},
    {"RandomGamma",
     [](const Op& op) {
       return random::gamma(joined({sizes_at(op, 0), shape_of(op[1])}), op[1], own_seed(op));
     }},
};

}  // namespace

std::span<const Rule> random_rules() { return random_table; }

}  // namespace reel::detail
