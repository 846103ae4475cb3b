// Memory that runs out, and memory that is given back.
#include "support/shortage.hpp"

namespace reel::test {

TEST_CASE("a size that comes from a tensor and does not fit gives ResourceExhausted", "[.slow]") {
  if (!has_plain_allocator) return;
  constexpr std::int64_t many = 2'000'000'000;
  const Tensor numbers = broadcast_to(tensor(3), {many});
  const Tensor texts = broadcast_to(string_tensor("a"), {many});
  const auto joined = trace([](const Tensor& x) { return broadcast_to(x, {many}) + 1; });
  const std::vector<std::function<void()>> actions{[&] { numbers.to_vector<double>(); },
                                                   [&] { numbers.to_vector<bool>(); },
                                                   [&] { strings_of(texts); },
                                                   [&] { contiguous(texts); },
                                                   [&] { unstack(numbers); },
                                                   [&] { split(numbers, many); },
                                                   [&] { sort(numbers); },
                                                   [&] { joined(tensor(1)); }};
  for (std::size_t i = 0; i < actions.size(); ++i) {
    INFO("action " << i);
    CHECK(holds_with_room(
        50'000, [&] { return static_cast<bool>(refuses<ResourceExhausted>(actions[i], "")); }));
  }
}

TEST_CASE("a number of parts that is past 32 bits is refused") {
  const Tensor sizes = broadcast_to(tensor(1), {(std::int64_t{1} << 32) + 2});
  CHECK(refuses([&] { split_sizes(ones({2}), sizes); }, "cannot make 4294967298 parts"));
}

TEST_CASE("a narrow convolution is right or throws, however little memory is left", "[.slow]") {
  if (!has_plain_allocator) return;
  const Tensor x = ones({8, 40, 40, 3});
  const Tensor filter = ones({4, 4, 3, 5});
  const auto is_right = [&] {
    try {
      Tape tape;
      tape.watch(x);
      tape.watch(filter);
      const Tensors slopes = tape.gradients(conv(x, filter), {x, filter});
      return number(max(slopes[0])) == 80 && number(min(slopes[1])) == 8 * 37 * 37;
    } catch (const std::bad_alloc&) {
      return true;
    } catch (const ResourceExhausted&) {
      return true;
    }
  };
  release_cached_memory();
  for (const bool prepared : {false, true}) {
    const Threads as_in_a_child(1);
    REQUIRE((!prepared || is_right()));
    for (std::int64_t kilobytes = 0; kilobytes < 100'000; kilobytes += 100 + kilobytes / 8) {
      INFO(kilobytes << " kB");
      CHECK(holds_with_room(kilobytes, is_right));
    }
  }
}

TEST_CASE("the memory of small tensors goes back to the system", "[.slow]") {
  if (!has_plain_allocator) return;
  release_cached_memory();
  const std::int64_t before = kilobytes_of("VmRSS:");
  Tensors kept(40'000);
  for (Tensor& each : kept) each = ones({700}) * 2;
  kept.erase(kept.begin(), kept.end() - 1);
  release_cached_memory();
  CHECK(kilobytes_of("VmRSS:") - before < 20'000);
}

}  // namespace reel::test
