// Random numbers. ONNX's own draws take no key, so they serve only a generator. A key gives what it
// does in reel, by the samplers of core/samplers.hpp in ops.
#include <cfloat>
#include <cmath>

#include "core/samplers.hpp"
#include "trace/formats/onnx/export/rules.hpp"

namespace reel::detail::onnx::exporting {
namespace {

// Four uint64 tensors of 32 bits each.
using Words = std::array<Tensor, 4>;

Tensor low_half(const Tensor& word) { return word & UINT32_MAX; }
Tensor high_half(const Tensor& word) { return right_shift(word, 32); }
Tensor whole_word(const Tensor& high, const Tensor& low) { return left_shift(high, 32) | low; }

Words philox_in_ops(const Tensor& seed, const Tensor& draw, const Tensor& block) {
  Words bits{low_half(block), high_half(block), low_half(draw), high_half(draw)};
  for (std::uint64_t round = 0; round < philox_rounds; ++round) {
    const Tensor first = bits[0] * philox_factor0;
    const Tensor second = bits[2] * philox_factor1;
    bits = {high_half(second) ^ bits[1] ^ low_half(seed + round * philox_step0), low_half(second),
            high_half(first) ^ bits[3] ^ low_half(high_half(seed) + round * philox_step1),
            low_half(first)};
  }
  return bits;
}

Words bits_at(const Tensor& key, const Tensor& blocks) {
  return philox_in_ops(key(0), key(1), key.size() > 2 ? key(2) + blocks : blocks);
}

std::int64_t per_block(DType dtype) {
  return static_cast<std::int64_t>(sizeof(PhiloxBlock) / item_size(dtype));
}

// These two add an axis for the values of a block.
Tensor uniform_at(const Tensor& key, const Tensor& blocks, DType dtype) {
  const Words bits = bits_at(key, blocks);
  if (dtype == float32)
    return cast(stack({bits.begin(), bits.end()}, -1) & 0x7FFFFF, dtype) * 0x1p-23;
  return cast(whole_word(stack({bits[0], bits[2]}, -1) & 0xFFFFF, stack({bits[1], bits[3]}, -1)),
              dtype) *
         0x1p-52;
}

Tensor normal_at(const Tensor& key, const Tensor& blocks, DType dtype) {
  const Tensor values = uniform_at(key, blocks, dtype);
  const Tensor radius = sqrt(-2 * log(maximum(values(ellipsis, Slice{0, {}, 2}), 1e-7)));
  const Tensor angle = values(ellipsis, Slice{1, {}, 2}) * (2 * std::numbers::pi);
  return reshape(stack({radius * sin(angle), radius * cos(angle)}, -1), shape_of(values));
}

// The first candidates that are accepted. Fewer than one group in 10^18 would need more blocks.
Tensor truncated_normal_at(const Tensor& key, const Tensor& groups, DType dtype) {
  constexpr int enough_blocks = 8;
  const std::int64_t count = per_block(dtype);
  const Tensor blocks = expand_dims(groups * (count * blocks_per_truncated_value), 1) +
                        arange(0, enough_blocks, 1, uint64);
  const Tensor candidates = merge_axes(normal_at(key, blocks, dtype), 1, 2);
  const Tensor order = argsort(cast(abs(candidates) >= 2, int32))(Slice{}, Slice{0, count});
  return emit("GatherElements", {candidates, order}, {dtype, order.shape()}, {{"axis", 1}});
}

// A result from the values of as many blocks as it needs.
Tensor by_blocks(const Site& x, FunctionRef<Tensor(const Tensor& blocks)> values_at) {
  const Tensor count = prod(as_vector(x[1]));
  const std::int64_t each = per_block(x.out().dtype);
  const Tensor values = values_at(cast(arange(floor_divide(count + (each - 1), each)), uint64));
  return reshape(gather(reshape(values, {-1}), arange(count)), x[1]);
}

WriteRule sampler(Tensor (*values_at)(const Tensor&, const Tensor&, DType),
                  std::string_view own_op = {}) {
  return [=](const Site& x) {
    const DType dtype = x.out().dtype;
    if (!own_op.empty() && builder().written(x[0]).is_fresh_key) {
      return emit(own_op, {filled(x[1], 0, dtype)}, x.out());
    }
    return by_blocks(x, [&](const Tensor& blocks) { return values_at(x[0], blocks, dtype); });
  };
}

Tensor remainders_of(const Site& x) {
  const DType dtype = x.out().dtype;
  const DType word = dtype == int32 ? uint32 : uint64;
  const Tensor range = cast(cast(x[3] - x[2], word), uint64);
  return by_blocks(x, [&](const Tensor& blocks) {
    const Words bits = bits_at(x[0], blocks);
    const Tensor words =
        dtype == int32 ? stack({bits.begin(), bits.end()}, -1)
                       : stack({whole_word(bits[1], bits[0]), whole_word(bits[3], bits[2])}, -1);
    return cast(mod(words, range), dtype) + x[2];
  });
}

struct Attempt {
  Tensor values;
  Tensor is_accepted;
};

// Tries each element at its own block, and `step` blocks further on until it is accepted.
Tensor by_rejection(const Tensor& sizes, DType dtype, std::uint64_t step,
                    FunctionRef<Attempt(const Tensor& blocks)> attempt) {
  const Tensor first = reshape(cast(arange(prod(sizes)), uint64), sizes);
  const auto again = [&](const Tensor& pass, const Tensors& carried) -> Pass {
    const auto [values, is_accepted] = attempt(first + cast(pass, uint64) * step);
    const Tensor is_done = carried[1] | is_accepted;
    return {.carried = {where(carried[1], carried[0], values), is_done}, .goes_on = any(~is_done)};
  };
  return emit_loop(tensor(INT64_MAX), {filled(sizes, 0, dtype), filled(sizes, false, boolean)},
                   again)[0];
}

Tensor integers_below(const Site& x) {
  const Tensor& range = x[2];
  return by_rejection(as_vector(x[1]), uint64, next_attempt, [&](const Tensor& blocks) -> Attempt {
    const Words bits = bits_at(x[0], blocks);
    const Tensor word = whole_word(bits[0], bits[1]);
    const Tensor value = where(range == 0, word, mod(word, maximum(range, 1)));
    return {value, word - value <= -range};
  });
}

Tensor gamma_values(const Site& x) {
  const Tensor& given = x[1];
  const Tensor is_usual = (given > 0) & (given < INFINITY);
  const Tensor a = where(is_usual, given, 1);
  const Tensor d = a + cast(a < 1, float64) - 1. / 3;
  const Tensor samples =
      by_rejection(shape_of(a), float64, 2 * next_attempt, [&](const Tensor& blocks) -> Attempt {
        const Tensor z = normal_at(x[0], blocks, float64)(ellipsis, 0);
        const Tensor rest = 1 - uniform_at(x[0], blocks + next_attempt, float64);
        const Tensor root = 1 + z / sqrt(9 * d);
        const Tensor v = root * root * root;
        return {d * v * where(a < 1, pow(rest(ellipsis, 1), 1 / a), 1),
                (v > 0) & (log(rest(ellipsis, 0)) < z * z / 2 + d * (1 - v + log(v)))};
      });
  return where(is_usual, maximum(samples, DBL_MIN), where(given > 0, given, NAN));
}

Tensor scrambled(const Site& x) {
  const Tensor seed = cast(x[0], uint64);
  const Words bits = philox_in_ops(tensor(scrambling_key), seed(1), seed(0));
  return stack({whole_word(bits[1], bits[0]), whole_word(bits[3], bits[2])});
}

}  // namespace

Tensor random_key(const Spec& spec) {
  const Dims sizes(spec.shape.begin(), spec.shape.end());
  return converted(emit("RandomUniform", {}, {float64, spec.shape},
                        {{"shape", sizes}, {"dtype", float64}, {"high", 0x1p53}}),
                   uint64);
}

ExportRules draw_exports() {
  return {
      {uniform_op, sampler(uniform_at, "RandomUniformLike")},
      {normal_op, sampler(normal_at, "RandomNormalLike")},
      {truncated_normal_op, sampler(truncated_normal_at)},
      {remainders_op, remainders_of},
      {uniform_int_op, integers_below},
      {gamma_op, gamma_values},
      {scramble_op, scrambled},
  };
}

}  // namespace reel::detail::onnx::exporting
