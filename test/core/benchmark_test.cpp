#include "support/support.hpp"

namespace reel::test {

TEST_CASE("benchmark calls a function in runs, and sums up the samples") {
  const Tensor x = ones({8});
  std::int64_t calls = 0;
  const Timing timing = benchmark([&] { return x + ++calls; }, {.seconds = 0});
  CHECK(timing.samples == 1);
  CHECK(timing.fastest == timing.median);
  CHECK(calls >= 2);
  CHECK(to_string(Timing{.median = 1.234e-5, .spread = 0.04}) == "12.3 us +- 2%");
  CHECK(to_string(Timing{.median = 0.9999}) == "1.00 s +- 0%");
  CHECK(refuses([&] { benchmark([&] { ++calls; }, {.seconds = -1}); }, "for -1 seconds"));
}

}  // namespace reel::test
