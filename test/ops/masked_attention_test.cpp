// What a query may not see has no part in attention, whatever it holds.
#include "cuda/on_gpu.hpp"

namespace reel::test {
namespace {

struct Hiding {
  const char* name;
  AttentionOptions options;
  Shape queries;       // [batch, heads, positions, depth]
  Shape keys;          // and of the values
  std::int64_t sound;  // the keys and values from here on are spoiled
  std::int64_t used;   // the results from here on have no gradient
};

std::vector<Hiding> ways_of_hiding(DType dtype) {
  const Tensor early = arange(29) < 21;
  const Tensor but_last = early & expand_dims(arange(35) < 34, 1);
  const Tensor bias = where(early, noise({29}, -1, 1, dtype), -inf);
  return {
      {"mask", {.mask = early}, {2, 2, 35, 8}, {2, 2, 29, 8}, 21, 35},
      {"blind query", {.mask = but_last}, {2, 2, 35, 8}, {2, 2, 29, 8}, 21, 35},
      {"one query", {.mask = early}, {1, 3, 1, 5}, {1, 3, 29, 5}, 21, 1},
      {"shared keys", {.mask = early}, {2, 3, 4, 5}, {2, 1, 29, 5}, 21, 4},
      {"bias", {.bias = bias}, {1, 2, 6, 4}, {1, 2, 29, 4}, 21, 6},
      {"length", {.length = tensor(21)}, {2, 2, 3, 8}, {2, 2, 29, 8}, 21, 3},
      {"causal length", {.causal = true, .length = tensor(21)}, {1, 4, 3, 8}, {1, 2, 29, 8}, 21, 3},
      {"groups", {.mask = early}, {2, 6, 5, 8}, {2, 2, 29, 8}, 21, 5},
      {"dropout",
       {.mask = early, .dropout = 0.25, .seed = random::key(3)},
       {2, 2, 5, 8},
       {2, 2, 29, 8},
       21,
       5},
      {"causal", {.causal = true}, {1, 2, 70, 8}, {1, 2, 70, 8}, 41, 41},
      {"causal, shared keys", {.causal = true}, {1, 2, 9, 3}, {1, 1, 9, 3}, 6, 6},
      {"causal and mask", {early, {}, true}, {1, 2, 29, 8}, {1, 2, 29, 8}, 21, 29}};
}

void check_hiding(const Hiding& how, DType dtype, Device device, float poison) {
  INFO(how.name << " in " << to_string(dtype) << " with " << poison);
  const auto rows_below = [](std::int64_t end, const Shape& shape) {
    return expand_dims(arange(shape[2]) < end, 1);
  };
  const Tensor is_used = rows_below(how.used, how.queries);
  const Tensor dy = where(is_used, noise(how.queries, -1, 1, dtype), 0);
  const auto with_gradients = [&](const Tensors& in) {
    Tape tape;
    for (const Tensor& x : in) tape.watch(x);
    const Tensor y = attention(in[0], in[1], in[2], how.options);
    Tensors results = tape.gradients(y, {in[0], in[1], in[2]}, {.upstream = dy});
    results.push_back(where(is_used, y, 0));
    return results;
  };
  const Tensors sound{noise(how.queries, -2, 2, dtype), noise(how.keys, -2, 2, dtype),
                      noise(how.keys, -2, 2, dtype)};
  const Tensors wanted = with_gradients(sound);
  for (const int spoiled : {0b010, 0b100, 0b111}) {
    Tensors in;
    for (const Tensor& x : sound) {
      const Tensor stays = in.empty() ? is_used : rows_below(how.sound, how.keys);
      in.push_back(((spoiled >> in.size() & 1) != 0 ? where(stays, x, poison) : x).to(device));
    }
    for (const Tensors& got : {with_gradients(in), trace(with_gradients)(in)}) {
      for (std::size_t i = 0; i < got.size(); ++i) {
        INFO("inputs " << spoiled << ", result " << i);
        CHECK(near_in_scale(got[i], wanted[i], item_size(dtype) == 2 ? 3e-2 : 1e-5));
      }
    }
  }
}

}  // namespace

TEST_CASE("a hidden NaN or infinity changes neither attention nor its gradients", "[kernels]") {
  restart_noise();
  for (const DType dtype : {float32, float64, bfloat16}) {
    for (const Hiding& how : ways_of_hiding(dtype)) {
      for (const float poison : {nan, -inf}) check_hiding(how, dtype, cpu(), poison);
    }
  }
}

TEST_CASE("on a GPU too, attention leaves out what is hidden", "[.gpu][dnn]") {
  restart_noise();
  for (const DType dtype : {float32, bfloat16}) {
    for (const Hiding& how : ways_of_hiding(dtype)) check_hiding(how, dtype, cuda(0), nan);
  }
  // Large enough for cuDNN.
  const Shape shape{1, 2, 128, 8};
  check_hiding({"long, causal", {.causal = true}, shape, shape, 90, 90}, bfloat16, cuda(0), inf);
  const Tensor mask = (arange(128) < 90) & expand_dims(arange(128) < 127, 1);
  check_hiding({"long, mask", {mask}, shape, shape, 90, 128}, bfloat16, cuda(0), nan);
}

TEST_CASE("a NaN that a query sees comes out of attention") {
  const Tensor sound = noise({3, 2}, -1, 1, float32);
  const Tensor spoiled = with_slice(sound, {1, 0}, nan);
  const Tensor lower = tril(ones({3, 3}, boolean));
  for (const AttentionOptions& options : {AttentionOptions{.causal = true}, {.mask = lower}}) {
    CHECK(same(isnan(attention(sound, sound, spoiled, options)),
               tensor({{false, false}, {true, false}, {true, false}})));
    CHECK(same(all(isnan(attention(sound, spoiled, sound, options)), 1),
               tensor({false, true, true})));
    const Tensor slope =
        grad([&](const Tensor& q) { return attention(q, sound, spoiled, options); })(sound);
    CHECK(same(any(isnan(slope), 1), tensor({false, true, true})));
  }
}

TEST_CASE("attention's mask may repeat a query, or be of unknown rank") {
  const Tensor query = noise({1, 2});
  const Tensor keys = noise({3, 2});
  const Tensor mask = tensor({{true, true, false}, {false, true, true}});
  const auto slope_with = [&](const Tensor& given) {
    return grad([&](const Tensor& k) { return square(attention(query, k, k, {given})); });
  };
  const Tensor wanted = slope_with(mask(0))(keys) + slope_with(mask(1))(keys);
  CHECK(near(slope_with(mask)(keys), wanted));

  const Graph graph;
  const Scope recording = graph.as_default();
  const Tensor fed = placeholder(boolean, Shape::any());
  CHECK(near(Session(graph).run(slope_with(fed)(constant(keys)), {{fed, mask}}), wanted));
}

}  // namespace reel::test
