// Random draws. ONNX does not say which numbers a seed gives.
#include <bit>

#include "trace/formats/onnx/import/rules/shared.hpp"

namespace reel::detail::onnx {
namespace {

random::Seed seed_of(const Op& op) {
  if (op.find("seed") == nullptr) return {};
  return op.is("Dropout") ? op.integer("seed") : std::bit_cast<std::int64_t>(op.real("seed"));
}

Values drawn(const Op& op) {
  const bool is_like = op.is("RandomNormalLike RandomUniformLike");
  const Tensor sizes = is_like ? shape_of(op[0]) : integers(op.integers("shape"));
  const DType dtype = op.type("dtype", is_like ? op[0].dtype() : float32).dtype;
  return op.is("RandomNormal RandomNormalLike")
             ? random::normal(sizes, {op.real("mean", 0), op.real("scale", 1), dtype, seed_of(op)})
             : random::uniform(sizes, {op.real("low", 0), op.real("high", 1), dtype, seed_of(op)});
}

Values dropped(const Op& op) {
  const Tensor x = op[0];
  op.find("ratio");
  const random::Seed seed = seed_of(op);
  if (!op.has(2) || (op[2].has_value() && !op.constant(2).item<bool>())) {
    return {x,
            op.wants(1) ? filled(shape_of(x), 1, op.opset() < 10 ? x.dtype() : boolean) : Tensor()};
  }
  const Tensor ratio = op.has(1) ? cast(as_scalar(op[1]), float32) : tensor(0.5F);
  const Tensor share = where(as_scalar(op[2]), ratio, 0);
  const Tensor kept = random::uniform(shape_of(x), {.seed = seed}) >= share;
  return {where(kept, x * cast(1 / (1 - share), x.dtype()), 0), kept};
}

constexpr Rule random_table[] = {
    {"RandomNormal RandomNormalLike RandomUniform RandomUniformLike", drawn, "@dtype|0"},
    {"Bernoulli",
     [](const Op& op) {
       return cast(random::bernoulli(shape_of(op[0]), op[0], seed_of(op)),
                   op.type("dtype", op[0].dtype()).dtype);
     },
     "@dtype|0"},
    {"Multinomial",
     [](const Op& op) {
       return cast(
           random::categorical(with_rank(op[0], 2), op.integer("sample_size", 1), seed_of(op)),
           op.type("dtype", int32).dtype);
     },
     "@dtype|int32"},
    {"Dropout", dropped, "0 bool"},
};

}  // namespace

std::span<const Rule> random_rules() { return random_table; }

}  // namespace reel::detail::onnx
