#include "cuda/on_gpu.hpp"

namespace reel::test {
namespace {

// A prompt and then single tokens give what the whole sequence does.
void check_decoding(DType dtype, Device device) {
  const Tensor queries = noise({2, 4, 40, 8}, -1, 1, dtype).to(device);
  const Tensor keys = noise({2, 2, 40, 8}, -1, 1, dtype).to(device);
  const Tensor wanted =
      attention(rotary(queries, arange(40)), rotary(keys, arange(40)), keys, {.causal = true});
  for (const std::int64_t capacity : {0, 40, 64}) {
    nn::KeyValueCache cache{.capacity = capacity};
    int recordings = 0;
    const auto next = [&](const Tensor& q, const Tensor& k) {
      ++recordings;
      const Tensor positions = arange(q.shape()[2]) + cache.length();
      return cache.attend(rotary(q, positions), rotary(k, positions), k, {.causal = true});
    };
    const auto traced = trace(next);
    for (int text = 0; text < 2; ++text) {
      cache.clear();
      for (std::int64_t first = 0, end = 33; first < 40; first = end++) {
        const auto part = [&](const Tensor& x) { return x(Slice{}, Slice{}, Slice{first, end}); };
        const Tensor y =
            capacity > 0 ? traced(part(queries), part(keys)) : next(part(queries), part(keys));
        CHECK(near_in_scale(y, part(wanted), dtype == bfloat16 ? 2e-2 : 1e-5));
      }
    }
    CHECK(cache.length().item<int>() == 40);
    CHECK((capacity == 0 || recordings == 2));
  }
}

}  // namespace

TEST_CASE_METHOD(InStore,
                 "a cache decodes what causal attention gives, in place if it has a capacity") {
  for (const DType dtype : {float32, bfloat16}) check_decoding(dtype, cpu());
}

TEST_CASE_METHOD(InStore, "a cache decodes on a GPU too", "[.gpu][dnn]") {
  for (const DType dtype : {float32, bfloat16}) check_decoding(dtype, cuda(0));
}

TEST_CASE_METHOD(InStore, "a thousand tokens decode on one plan, which does not move the cache") {
  nn::TransformerBlock block(2, 16);
  nn::KeyValueCache cache{.capacity = 1000};
  int recordings = 0;
  const auto next = trace([&](const Tensor& x) {
    ++recordings;
    return block(x, false, {.causal = true, .cache = &cache});
  });
  const Tensor tokens = noise({1, 1000, 8}, -1, 1, float32);
  Tensor y = next(tokens(Slice{}, Slice{0, 1}));
  const auto address = [&] {
    const Tensor keys = cache.rows->keys;
    return keys.data<float>().data();
  };
  const float* rows = address();
  for (int i = 1; i < 1000; ++i) {
    y = next(tokens(Slice{}, Slice{i, i + 1}));
    REQUIRE(address() == rows);
  }
  CHECK(recordings == 1);
  CHECK(near(y(0, 0), block(tokens, false, {.causal = true})(0, 999), 1e-4));
  CHECK(refuses([&] { next(y); }, "KeyValueCache: index 1000 is out of range"));
  CHECK(cache.length().item<int>() == 1000);
}

TEST_CASE_METHOD(InStore,
                 "a recording sees a cache's length, and clears it, before its first use") {
  const Tensor x = noise({2, 1, 4}, -1, 1, float32);
  for (const bool clears : {false, true}) {
    nn::KeyValueCache cache{.capacity = 8};
    const auto position = trace([&](const Tensor& token) {
      if (clears) cache.clear();
      Tensor before = cache.length();
      cache.attend(token, token, token);
      return before;
    });
    for (int i = 0; i < 3; ++i) CHECK(position(x).item<int>() == (clears ? 0 : i));
  }
}

TEST_CASE_METHOD(InStore, "a recorded function's own cache starts empty, or is refused") {
  const auto decode = [](const Tensor& tokens, bool clears) {
    nn::KeyValueCache cache{.capacity = 8};
    if (clears) cache.clear();
    return map_fn([&](const Tensor& x) { return cache.attend(x, x, x); }, tokens);
  };
  const auto traced = trace(decode);
  for (int run = 0; run < 3; ++run) {
    const Tensor tokens = noise({3, 2, 1, 4}, -1, 1, float32);
    CHECK(near(traced(tokens, true), decode(tokens, false)));
  }
  CHECK(refuses<FailedPrecondition>([&] { trace(decode)(ones({3, 2, 1, 4}), false); }, "clear()"));
}

TEST_CASE_METHOD(InStore, "a cache with a capacity refuses to lose a gradient") {
  const Variable x(ones({1, 2, 4}));
  nn::KeyValueCache cache{.capacity = 8};
  const Tape tape;
  CHECK(refuses<FailedPrecondition>([&] { cache.attend(x, x, x); }, "no gradient flows"));
  const NoGradient inference;
  CHECK(near(cache.attend(x, x, x), x));
}

TEST_CASE("rotary scores depend only on the distance, also far from the start") {
  const Tensor x = noise({2, 16}, -1, 1, float32);
  const auto score_from = [&](int first) {
    const Tensor turned = rotary(x, tensor({first, first + 5}));
    return sum(turned(0) * turned(1));
  };
  CHECK(near(score_from(1'000'000), score_from(0), 1e-5));
  CHECK(near(rotary(tensor({0.F, 1.F, 0.F, 0.F}), tensor(100), {.base = 1e4}),
             tensor({0.F, std::cos(1.F), 0.F, std::sin(1.F)})));
}

}  // namespace reel::test
