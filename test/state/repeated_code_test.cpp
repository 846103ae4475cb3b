// Code that runs many times means the same, eagerly or replayed, or is refused.
#include "support/support.hpp"

namespace reel::test {

TEST_CASE("a loop that makes new layers for each step is refused, and its relatives are not") {
  const auto train = [](const std::function<Tensor(int)>& loss) {
    const InStore opened;
    for (int i = 0; i < 5; ++i) {
      Tape tape;
      optim::SGD().minimize(tape, loss(i));
    }
  };
  const Tensor x = ones({1, 3});
  nn::Dense backbone(3);
  CHECK(refuses<FailedPrecondition>([&] { train([&](int) { return nn::dense(backbone(x), 2); }); },
                                    "nothing is learned"));
  CHECK(refuses<FailedPrecondition>(
      [&] { train([&](int) { return nn::Sequential(nn::Dense(2), relu, nn::Dense(1))(x); }); },
      "nothing is learned"));

  CHECK(refuses<FailedPrecondition>(
      [&] { train([&](int) { return slim::fully_connected(x, 2); }); }, "nothing is learned"));

  std::vector<nn::Dense> heads;
  CHECK_NOTHROW(train([&](int) { return heads.emplace_back(2)(x); }));
  CHECK_NOTHROW(train([&](int task) {
    const VariableScope scope("task_" + std::to_string(task));
    return nn::dense(x, 2);
  }));
  CHECK_NOTHROW(train([&](int task) {
    const VariableScope scope("net", {.reuse = Reuse::automatic});
    Tensors all(5);
    for (Tensor& head : all) head = nn::dense(x, 2);
    return all[task];
  }));
}

TEST_CASE_METHOD(InStore, "the branches of an eager cond do not come to share an unnamed layer") {
  const auto model = [](bool first, const std::string& name) {
    const VariableScope net("net" + name, {.reuse = Reuse::automatic});
    return cond(
        tensor(first), [] { return nn::dense(ones({1, 2}), 2); },
        [&] { return nn::dense(ones({1, 2}), 2, {.name = name}); });
  };
  CHECK(same(model(true, ""), model(true, "")));
  CHECK(refuses([&] { model(false, ""); }, "give the layers in its branches names"));
  CHECK_FALSE(same(model(true, "other"), model(false, "other")));
}

TEST_CASE_METHOD(InStore,
                 "a replay refuses a cache that it could not update, and leaves it whole") {
  const Tensor tokens = noise({3, 1, 2, 4}, -1, 1, float32);
  nn::MultiHeadAttention attend(2);
  nn::KeyValueCache cache;
  const auto next = [&](const Tensor& x) { return attend(x, {.causal = true, .cache = &cache}); };
  next(tokens(0));
  const nn::KeyValueCache prefix = cache;
  const Tensor wanted = next(tokens(1));

  cache = prefix;
  CHECK(refuses<FailedPrecondition>([&] { trace(next)(tokens(1)); }, "KeyValueCache"));
  CHECK(refuses<FailedPrecondition>(
      [&] { trace([&](const Tensor& x) { return map_fn(next, x); })(tokens); }, "KeyValueCache"));
  CHECK(same(next(tokens(1)), wanted));

  const auto [y, keys] = trace([&](const Tensor& x) {
    nn::KeyValueCache own = prefix;
    const Tensor output = attend(x, {.causal = true, .cache = &own});
    return std::pair(output, own.keys);
  })(tokens(1));
  CHECK(near(y, wanted));
  CHECK(near(keys, cache.keys));

  const auto own_keys = [&](const Tensor& x) {
    nn::KeyValueCache own;
    attend(x, {.cache = &own});
    return cond(sum(x) > 0, [&] { return own.keys; }, [&] { return own.values; });
  };
  CHECK(near(trace([&](const Tensor& x) { return map_fn(own_keys, x); })(tokens),
             map_fn(own_keys, tokens)));
}

TEST_CASE("traced functions, templates and layers draw from the store that is open") {
  const TensorFunction plain = [](const Tensor& x) { return nn::dropout(x, 0.5, true); };
  nn::Sequential net(nn::Dropout(0.5));
  const auto draws = [](const TensorFunction& function, std::uint64_t seed) {
    const InStore opened;
    random::seed(seed);
    const Tensor first = function(ones({40}));
    return concat({first, function(ones({40})), random::uniform({2})});
  };
  for (const TensorFunction& function :
       std::vector<TensorFunction>{trace(plain), [&](const Tensor& x) { return net(x, true); }}) {
    for (const std::uint64_t seed : {3, 4, 3})
      CHECK(same(draws(function, seed), draws(plain, seed)));
  }
}

TEST_CASE_METHOD(InStore, "each replay of a function that sets the seed repeats its draws") {
  const auto seeded = [] {
    random::seed(11);
    return random::normal({3});
  };
  const auto replay = trace(seeded);
  replay();
  const Tensor again = replay();
  CHECK(same(again, seeded()));
}

TEST_CASE_METHOD(InStore, "a getter can supply a variable's first value") {
  const Tensor given = tensor({1.F, 2.F, 3.F});
  const VariableScope net("net", {.initializer = init::zeros(),
                                  .custom_getter = [&](const Getter& next, VariableRequest asked) {
                                    asked.options.initial_value = given;
                                    return next(asked);
                                  }});
  CHECK(same(get_variable("a", {3}), given));
  CHECK(same(get_variable("b", {3}, {float64}), cast(given, float64)));
  CHECK(refuses([] { get_variable("c", {2}); }, "its getter gave it an initial value"));
}

}  // namespace reel::test
