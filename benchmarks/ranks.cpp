#include "ranks.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace bench {

void print_scaling(const Workload& apart, const Workload& together, double seconds) {
  using namespace reel;
  using namespace reel::distributed;
  constexpr int pairs = 15;
  DataSource data(1 + 2 * rank());
  const Tensors inputs = apart.inputs(data);
  for (const Mode mode : {Mode::eager, Mode::replay}) {
    const std::array steps{apart.prepare(mode), together.prepare(mode)};
    // The steps that all ranks take in a second. Those that are apart wait for nobody.
    const auto throughput = [&](const Steps& each, std::int64_t count) {
      barrier();
      const double taken = seconds_for([&] {
        each.run(inputs, count);
        synchronize();
      });
      return all_reduce(tensor(count / taken, float64)).item<double>();
    };
    for (const Steps& each : steps) {
      each.run(inputs, 3);
    }
    const auto count = 1 + static_cast<std::int64_t>(seconds * throughput(steps[0], 3) / size());
    std::array<std::vector<double>, 2> rates;
    std::vector<double> shares;
    for (int round = 0; round < pairs; ++round) {
      for (const int which : {round % 2, 1 - round % 2}) {
        rates.at(which).push_back(throughput(steps.at(which), count));
      }
      shares.push_back(100 * rates[1].back() / rates[0].back());
    }
    if (rank() == 0) {
      fmt::print(
          "{:<12} {:<6} {} ranks: {:9.1f} steps/s apart, {:9.1f} together, {:3.0f}% ({:.0f} to "
          "{:.0f})\n",
          apart.name, mode == Mode::eager ? "eager" : "replay", size(), median(rates[0]),
          median(rates[1]), median(shares), std::ranges::min(shares), std::ranges::max(shares));
    }
  }
}

}  // namespace bench
