#include "graphs.hpp"

#include <fmt/format.h>

#include "workload.hpp"

namespace bench {
namespace {

using namespace reel;

// The median time of one of `work`'s `count` items.
template <class Work>
double time_per_item(double seconds, int count, const Work& work) {
  std::vector<double> samples;
  for (double spent = 0; samples.empty() || spent < seconds; spent += samples.back()) {
    samples.push_back(seconds_for(work));
  }
  return median(samples) / count;
}

void print_run_costs(double seconds) {
  constexpr int count = 1000;
  const InteractiveSession session;
  const Tensor x = placeholder(float32, {8});
  const Tensor y = -x;
  const Tensor looped = while_loop([](const Tensor&) { return tensor(true); },
                                   [](const Tensor& v) { return -v; }, x, {count});
  const Tensor value = ones({8});
  const auto prepared = session.prepare(y, {x});
  const auto print_cost = [&](std::string_view name, const auto& work) {
    fmt::print("{:<40}{:>10.0f} ns\n", name, 1e9 * time_per_item(seconds, count, work));
  };
  print_cost("a prepared run of one op", [&] {
    for (int i = 0; i < count; ++i) prepared(value);
  });
  print_cost("Session::run of one op", [&] {
    for (int i = 0; i < count; ++i) session.run(y, {{x, value}});
  });
  print_cost("a pass of a loop of one op", [&] { session.run(looped, {{x, value}}); });
}

void build_and_run(int nodes) {
  const InteractiveSession session;
  const Tensor x = placeholder(float32, {8});
  Tensor y = x;
  for (int i = 1; i < nodes; ++i) y = i % 2 == 0 ? y * x : tanh(y);
  session.run(y, {{x, ones({8})}});
}

}  // namespace

void print_graph_costs(double seconds) {
  print_run_costs(seconds);
  std::vector<double> small;
  std::vector<double> large;
  for (double spent = 0; large.empty() || spent < 8 * seconds; spent += large.back()) {
    small.push_back(seconds_for([] { build_and_run(20'000); }));
    large.push_back(seconds_for([] { build_and_run(200'000); }));
  }
  fmt::print("{:<40}{:>10.1f} ms\n", "record, plan, run and free 20,000 nodes",
             1e3 * median(small));
  fmt::print("{:<40}{:>10.1f} ms, {:.1f} times as long\n", "the same for 200,000",
             1e3 * median(large), median(large) / median(small));
}

}  // namespace bench
