#include <algorithm>
#include <nlohmann/json.hpp>
#include <sstream>

#include "base/sanitizers.hpp"
#include "support/support.hpp"

namespace reel::test {
namespace {

Cost cost_of(const std::vector<Cost>& costs, const std::string& name) {
  const auto found = std::ranges::find(costs, name, &Cost::name);
  return found == costs.end() ? Cost() : *found;
}

}  // namespace

TEST_CASE_METHOD(InStore, "a profile counts calls, bytes and flop, eagerly and replayed") {
  const Tensor x = ones({64, 128});
  const auto layers = [](const Tensor& input) {
    const NameScope outer("net");
    const Tensor y = [&] {
      const NameScope inner("gram");
      return matmul(input, input, {.transpose_a = true});
    }();
    return conv(reshape(y, {1, 32, 32, 16}), ones({1, 1, 16, 8}));
  };
  const auto traced = trace(layers);
  const bool replays = GENERATE(false, true);
  traced(x);
  const Profile costs = profile([&] {
    for (int i = 0; i < 3; ++i) {
      replays ? traced(x) : layers(x);
    }
  });
  const Cost product = cost_of(costs.by_op, "MatMul");
  CHECK(product.calls == 3);
  CHECK(product.flop == 3 * 2 * 128 * 128 * 64);
  CHECK(product.bytes == 3 * 4 * (2 * 64 * 128 + 128 * 128));
  CHECK(cost_of(costs.by_op, "Conv").flop == 3 * 2 * 32 * 32 * 16 * 8);
  CHECK(cost_of(costs.by_op, "Reshape").bytes == 0);
  CHECK(cost_of(costs.by_scope, "net/gram").flop == product.flop);
  CHECK(cost_of(costs.by_scope, "net").flop == product.flop + cost_of(costs.by_op, "Conv").flop);
  CHECK(cost_of(costs.by_node, "net/gram/MatMul").calls == (replays ? 3 : 0));
  CHECK(std::ranges::is_sorted(costs.by_op, std::greater(), &Cost::seconds));
  CHECK(to_string(costs).find("net/gram") != std::string::npos);

  const Folder folder;
  costs.save_trace(folder / "trace.json");
  const auto events = nlohmann::json::parse(read_file(folder / "trace.json")).at("traceEvents");
  CHECK(std::count_if(events.begin(), events.end(), [](const auto& event) {
          return event.at("name") == "MatMul" && event.at("ph") == "X";
        }) == 3);
  CHECK((std::ostringstream() << costs).str() == to_string(costs));
}

TEST_CASE("a profile counts the bytes of an op that may be a view only where it copies") {
  const Tensor x = noise({30, 50}, -1, 1, float32);
  const auto bytes_of = [](const auto& function, const Tensor& input) {
    double bytes = 0;
    for (const Cost& cost : profile([&] { function(input); }).by_op) bytes += cost.bytes;
    return bytes;
  };
  for (const auto function : {+[](const Tensor& in) { return contiguous(in); },
                              +[](const Tensor& in) { return reshape(in, {-1}); }}) {
    const auto traced = trace(function);
    traced(x);
    CHECK(bytes_of(function, x) == 0);
    CHECK(bytes_of(traced, x) == 0);
    CHECK(std::abs(bytes_of(function, flip(x, 1)) - 2 * 4 * 30 * 50) <= 8);  // the new size
    CHECK(bytes_of(traced, flip(x, 1)) == 2 * 4 * 30 * 50);
  }
  CHECK(bytes_of([](const Tensor& in) { return transpose(flip(in, 0))(Slice{3}); }, x) == 0);
}

TEST_CASE_METHOD(InStore, "a layer keeps its scope after its first call") {
  nn::Sequential net{nn::Dense(2, {.name = "first"}), nn::Dense(2)};
  const Tensor x = ones({3, 2});
  net(x, false);
  const auto traced = trace([&](const Tensor& y) { return net(y, false); });
  for (const Profile& costs : {profile([&] { net(x, false); }), profile([&] { traced(x); })}) {
    CHECK(cost_of(costs.by_scope, "sequential/first").flop == 2 * 3 * 2 * 2);
  }
}

TEST_CASE_METHOD(InStore, "a profile looks inside loops, and not inside updates") {
  const Variable total(zeros({3}));
  const auto step = trace([&](const Tensor& rows) {
    return map_fn([&](const Tensor& row) { return total.assign_add(tanh(row)); }, rows);
  });
  step(ones({5, 3}));
  const Profile costs = profile([&] { step(ones({5, 3})); });
  CHECK(cost_of(costs.by_op, "Tanh").calls == 5);
  CHECK(cost_of(costs.by_op, "While").calls == 1);
  CHECK(cost_of(costs.by_op, "AssignAddVariableOp").calls == 5);
  CHECK(cost_of(costs.by_op, "AddV2").calls == 0);
  double inside = 0;
  for (const Cost& cost : costs.by_op) {
    inside += cost.seconds;
  }
  CHECK(inside <= costs.seconds);
}

TEST_CASE("a profile finds the peak of memory, and outlives errors") {
  const Tensor held = ones({1 << 20});
  const Profile costs = profile([&] {
    CHECK(refuses([] { gather(ones({2}), tensor({7})); }, "out of range"));
    CHECK(refuses<FailedPrecondition>([] { profile([] {}); }, "already"));
    for (int i = 0; i < 3; ++i) {
      // The second op reuses the memory of the first, as it does with no profile.
      exp(held + 1);
    }
  });
  CHECK(cost_of(costs.by_op, "Exp").calls == 3);
  CHECK((detail::address_sanitizer || (costs.peak_bytes >= 4 << 20 && costs.peak_bytes < 8 << 20)));
  CHECK(refuses([] { profile([] { ones({2}) + ones({3}); }); }, "[3]"));
  CHECK(profile([] {}).by_op.empty());
  CHECK(refuses([] { Profile().save_trace("none.json"); }, "did not come"));
}

TEST_CASE("a profile on a GPU has its memory, and each step of a captured plan", "[.gpu]") {
  const Tensor x = ones({64, 64}).to(cuda(0));
  const auto step = trace([](const Tensor& y) { return matmul(matmul(y, y), y); });
  for (int i = 0; i < 3; ++i) {
    step(x);
  }
  const Profile costs = profile([&] { step(x); });
  CHECK(cost_of(costs.by_op, "MatMul").calls == 2);
  CHECK(costs.peak_gpu_bytes >= 2 * 64 * 64 * 4);
}

TEST_CASE("an interrupt stops the next op only") {
  const auto step = trace([](const Tensor& x) { return x + 1; });
  const Tensor one = tensor(1.F);
  step(one);
  interrupt();
  CHECK(refuses<Cancelled>([&] { one + one; }, "interrupted"));
  interrupt();
  CHECK(refuses<Cancelled>([&] { step(one); }, "interrupted"));
  CHECK(near(step(one), 2));
}

}  // namespace reel::test
