// Attention and its gradients, against the host's composed ops in a wider type.
#include "cuda/on_gpu.hpp"

namespace reel::test {
namespace {

struct Attended {
  std::int64_t batch;
  std::int64_t heads;
  std::int64_t queries;
  std::int64_t keys;
  std::int64_t depth;
  AttentionOptions options{};
  DType dtype = bfloat16;
};

// The query, key, value and dy, as projections give them: with their positions before their heads,
// and the key and value side by side.
Tensors projections_for(const Attended& a) {
  const Shape queries{a.batch, a.queries, a.heads, a.depth};
  return {noise(queries, -2, 2, a.dtype),
          noise({a.batch, a.keys, 2, a.heads, a.depth}, -2, 2, a.dtype),
          noise(queries, -1, 1, a.dtype)};
}

// The result and the three gradients.
Tensors attended(const Tensors& projections, const AttentionOptions& options) {
  const auto by_head = [](const Tensor& x) { return transpose(x, {0, 2, 1, 3}); };
  const Tensors in{by_head(projections[0]), by_head(projections[1](Slice{}, Slice{}, 0)),
                   by_head(projections[1](Slice{}, Slice{}, 1))};
  Tape tape;
  for (const Tensor& x : in) {
    tape.watch(x);
  }
  const Tensor y = attention(in[0], in[1], in[2], options);
  Tensors results = tape.gradients(y, {in[0], in[1], in[2]}, {.upstream = by_head(projections[2])});
  results.insert(results.begin(), y);
  return results;
}

void check_attention(const Attended& a, Device device = cuda(0)) {
  INFO(to_string(a.dtype) << Shape({a.batch, a.heads, a.queries, a.keys, a.depth}) << " causal "
                          << a.options.causal << " mask "
                          << (a.options.mask.defined() ? a.options.mask.shape() : Shape()));
  Tensors wide = projections_for(a);
  Tensors there;
  for (Tensor& x : wide) {
    there.push_back(x.to(device));
    x = cast(x, a.dtype == float32 ? float64 : float32);
  }
  const Tensors wanted = attended(wide, a.options);
  const Tensors got = attended(there, a.options);
  const Tensors again = attended(there, a.options);
  for (std::size_t i = 0; i < got.size(); ++i) {
    INFO("result " << i);
    CHECK(got[i].dtype() == a.dtype);
    CHECK(near_in_scale(got[i], wanted[i],
                        a.dtype == float32   ? 1e-4
                        : a.dtype == float16 ? 3e-3
                                             : 2e-2));
    CHECK(same(again[i].to(cpu()), got[i].to(cpu())));
  }
  const Tensor is_blind = max(abs(wanted[0]), -1, true) == 0;
  CHECK(all(where(is_blind, got[0].to(cpu()), 0) == 0).item<bool>());
}

// Sequences in turn are padded on the right, on the left, and all over.
Tensor padding_mask(std::int64_t batch, std::int64_t keys) {
  const Tensor kind = reshape(mod(arange(batch), 3), {batch, 1, 1, 1});
  return ((kind == 0) & (arange(keys) < keys * 2 / 3)) |
         ((kind == 1) & (arange(keys) >= keys * 3 / 5));
}

// With a query that sees nothing.
Tensor scattered_mask(const Shape& shape) {
  return (noise(shape) > 0) & expand_dims(arange(shape[-2]) != 1, 1);
}

long attentions_by_cudnn() { return simulated_counts().value_or(simulator::Counts()).attentions; }

}  // namespace

TEST_CASE("16-bit attention takes masks, and follows a precision scope", "[kernels]") {
  restart_noise();
  for (const bool causal : {false, true}) {
    const Threads threads(2);
    check_attention({3, 4, 40, 37, 6, {padding_mask(3, 37), {}, causal}}, cpu());
    check_attention({2, 3, 5, 70, 8, {scattered_mask({3, 5, 70}), {}, causal}, float16}, cpu());
  }
  const Tensor x = noise({2, 5, 4}, -2, 2, float32);
  const Tensor narrow = cast(x, bfloat16);
  const Tensor bias = cast(noise({5}), bfloat16);
  const Tensors wanted{attention(narrow, narrow, narrow),
                       attention(narrow, narrow, narrow, {.bias = bias})};
  const PrecisionScope scope(bfloat16);
  CHECK(same(attention(x, narrow, x), wanted[0]));
  CHECK(same(trace([](const Tensor& y) { return attention(y, y, y); })(x), wanted[0]));
  CHECK(same(attention(x, x, x, {.bias = cast(bias, float32)}), wanted[1]));
}

TEST_CASE("a GPU's own attention takes any depth and mask", "[.gpu][dnn]") {
  restart_noise();
  const long before = attentions_by_cudnn();
  check_attention({3, 2, 5, 9, 5, {padding_mask(3, 9), {}, true}});
  check_attention({1, 2, 7, 3, 24, {.causal = true, .scale = -0.5}, float16});
  check_attention({1, 2, 3, 20, 256, {scattered_mask({2, 3, 20})}});
  check_attention({2, 1, 70, 1, 8});
  CHECK(attentions_by_cudnn() == before);
}

TEST_CASE("a GPU decodes against a cache, and does not read what is masked", "[.gpu][dnn]") {
  restart_noise();
  const std::int64_t heads = simulated_counts() ? 1 : 12;
  for (const DType dtype : {bfloat16, float16}) {
    for (const std::int64_t filled : {0, 1, 130, 1000}) {
      INFO(to_string(dtype) << " " << filled);
      const Tensor query = noise({1, heads, 1, 64}, -2, 2, dtype);
      const Tensor cache = noise({2, 1, heads, 1024, 64}, -2, 2, dtype);
      const Tensor mask = arange(1024) < filled;
      const Tensor spoilt = where(expand_dims(mask, 1), cache, nan).to(cuda(0));
      const Tensor wide = cast(cache, float32);
      CHECK(near_in_scale(attention(query, spoilt(0), spoilt(1), {mask}),
                          attention(cast(query, float32), wide(0), wide(1), {mask}), 1e-2));
    }
  }
}

TEST_CASE("cuDNN attends, with masks that leave some queries nothing", "[.gpu][dnn]") {
  const Warnings of_slow_kernels;
  restart_noise();
  const long before = attentions_by_cudnn();
  check_attention({3, 2, 72, 256, 16, {padding_mask(3, 256)}});
  check_attention({3, 1, 251, 251, 8, {padding_mask(3, 251), {}, true}, float16});
  check_attention({1, 3, 150, 77, 16, {scattered_mask({3, 150, 77})}});
  if (simulated_counts()) {
    CHECK(attentions_by_cudnn() == before + 12);
  }
  CHECK(of_slow_kernels.all.empty());
}

TEST_CASE("cuDNN's masked gradient is finite when all scores are far below zero", "[.gpu][dnn]") {
  restart_noise();
  const AttentionOptions options{.mask = padding_mask(2, 192), .causal = GENERATE(false, true)};
  check_attention({2, 1, 192, 192, 16, options});
  Tensors projections = projections_for({2, 1, 192, 192, 16, options});
  projections[0] = where(arange(16) == 0, 4, projections[0]).to(cuda(0));
  projections[1] = where(arange(16) == 0, -128, projections[1]).to(cuda(0));
  for (const Tensor& result : attended(projections, options)) {
    CHECK(all(isfinite(result)).item<bool>());
  }
}

TEST_CASE("cuDNN attends at the sizes of real models", "[.gpu][dnn]") {
  const Warnings of_slow_kernels;
  restart_noise();
  if (simulated_counts()) {
    // The gradient then comes in two pieces.
    const long before = attentions_by_cudnn();
    check_attention({1, 4, 600, 600, 8, {.causal = true}});
    CHECK(attentions_by_cudnn() == before + 6);
  } else {
    check_attention({2, 12, 1024, 1024, 64, {.causal = true}});
    check_attention({32, 12, 128, 128, 64, {padding_mask(32, 128)}});
    check_attention({1, 10, 4096, 4096, 64, {.causal = true}});
  }
  CHECK(of_slow_kernels.all.empty());
}

TEST_CASE("cuDNN's attention is replayed, copies what it cannot read, and may use atomics",
          "[.gpu][dnn]") {
  const Warnings of_slow_kernels;
  restart_noise();
  const auto slope = [](const Tensor& x) {
    Tape tape;
    tape.watch(x);
    const Tensor transposed = transpose(x, {0, 2, 1});
    return tape.gradient(attention(transposed, transposed, transposed, {arange(128) > 9}), x);
  };
  const Tensor x = noise({2, 16, 128}, -1, 1, bfloat16);
  const Tensor wanted = slope(cast(x, float32));
  const Tensor there = x.to(cuda(0));
  const auto traced = trace(slope);
  for (int run = 0; run < 3; ++run) {
    CHECK(near_in_scale(traced(there), wanted, 3e-2));
  }
  allow_nondeterminism(true);
  const Tensor got = slope(there);
  allow_nondeterminism(false);
  CHECK(near_in_scale(got, wanted, 3e-2));
  CHECK(of_slow_kernels.all.empty());
}

TEST_CASE("attention that cuDNN refuses is still right, and the warning says why", "[.gpu][dnn]") {
  const Warnings of_slow_kernels;
  check_attention({1, 1, 130, 260, 12, {.causal = true}});
  REQUIRE(of_slow_kernels.all.size() == 2);
  CHECK(of_slow_kernels.all[0].find("multiple of 8") != std::string::npos);
}

TEST_CASE("a GPU's float32 attention works through its scores in pieces", "[.gpu][dnn]") {
  restart_noise();
  const std::int64_t length = simulated_counts() ? 300 : 4000;
  check_attention({2, 3, length, length, 4, {}, float32});
  check_attention({1, 1, 2 * length, 2 * length, 4, {.causal = true}, float32});
}

}  // namespace reel::test
