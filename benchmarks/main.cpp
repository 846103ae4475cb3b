// reel-bench: times the workloads, for a person or for a driver that compares libraries.
#include <fmt/format.h>
#include <CLI/CLI.hpp>

#include <algorithm>
#include <chrono>
#include <iostream>

#include "checkpoints.hpp"
#include "families.hpp"
#include "graphs.hpp"
#include "workload.hpp"

namespace bench {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// A number that shows whether another library computed the same outputs.
double weighted_sum(const Tensors& outputs) {
  DataSource weights(1001);
  double total = 0;
  for (const reel::Tensor& output : outputs) {
    total += sum(cast(output, reel::float64) * cast(weights.values(output.shape()), reel::float64))
                 .item<double>();
  }
  return total;
}

class Benchmark {
 public:
  // Runs steps 1 to 3. The first has inputs of its own, which exposes a trace that keeps them.
  Benchmark(const Workload& workload, Mode mode) : steps_(workload.prepare(mode)) {
    DataSource first(51);
    DataSource later(1);
    const Tensors first_inputs = workload.inputs(first);
    inputs_ = workload.inputs(later);
    const auto start = Clock::now();
    steps_(first_inputs, 1);
    first_call = seconds_since(start);
    const Tensors outputs = steps_(inputs_, 2);
    check = workload.is_training ? outputs[0].item<double>() : weighted_sum(outputs);
  }

  // The median time of a step, over runs of at least a millisecond.
  double measure(double seconds) {
    std::vector<double> samples;
    for (const auto start = Clock::now(); samples.empty() || seconds_since(start) < seconds;) {
      const auto run_start = Clock::now();
      steps_(inputs_, count_);
      const double elapsed = seconds_since(run_start);
      if (elapsed < 1e-3) {
        count_ *= 2;
      } else {
        samples.push_back(elapsed / static_cast<double>(count_));
      }
    }
    return median(samples);
  }

  double first_call = 0;
  double check = 0;

 private:
  Steps steps_;
  Tensors inputs_;
  std::int64_t count_ = 1;
};

std::string json_string(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    const bool plain = c != '"' && c != '\\' && static_cast<unsigned char>(c) >= ' ';
    quoted += plain ? std::string(1, c) : fmt::format("\\u{:04x}", static_cast<int>(c));
  }
  return quoted + '"';
}

// Answers each line "WORKLOAD MODE SECONDS" with a line of JSON.
void serve(const Workloads& workloads) {
  const std::map<std::string, Mode> modes = {{"eager", Mode::eager}, {"replay", Mode::replay}};
  std::map<std::pair<std::string, std::string>, Benchmark> started;
  std::string name;
  std::string mode;
  for (double seconds = 0; std::cin >> name >> mode >> seconds;) {
    std::string reply = R"("skip": "no such workload or mode")";
    try {
      if (workloads.contains(name) && modes.contains(mode)) {
        Benchmark& benchmark =
            started.try_emplace({name, mode}, workloads.at(name), modes.at(mode)).first->second;
        reply = fmt::format(R"("seconds": {}, "check": {}, "first_call": {})",
                            benchmark.measure(seconds), benchmark.check, benchmark.first_call);
      }
    } catch (const std::exception& error) {
      reply = "\"error\": " + json_string(error.what());
    }
    fmt::print("{{\"version\": \"{} ({})\", {}}}\n", reel::version(), reel::instruction_set(),
               reply);
    std::fflush(stdout);
  }
}

std::string readable(double seconds) {
  if (seconds < 1e-6) return fmt::format("{:.0f} ns", seconds * 1e9);
  return seconds < 1e-3 ? fmt::format("{:.1f} us", seconds * 1e6)
                        : fmt::format("{:.2f} ms", seconds * 1e3);
}

void print_table(const Workloads& workloads, const std::vector<std::string>& chosen,
                 double seconds) {
  fmt::print("Time per step, with {} threads and {} instructions.\n\n{:<16}{:>12}{:>12}\n",
             reel::thread_count(), reel::instruction_set(), "workload", "eager", "replay");
  for (const auto& [name, workload] : workloads) {
    if (!chosen.empty() && std::ranges::count(chosen, name) == 0) continue;
    const double eager = Benchmark(workload, Mode::eager).measure(seconds);
    const double replay = Benchmark(workload, Mode::replay).measure(seconds);
    fmt::print("{:<16}{:>12}{:>12}\n", name, readable(eager), readable(replay));
    std::fflush(stdout);
  }
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  bench::Workloads workloads = bench::kernel_workloads();
  workloads.merge(bench::network_workloads());
  std::vector<std::string> chosen;
  bool serving = false;
  bool families = false;
  bool graphs = false;
  std::string checkpoint_folder;
  int threads = reel::thread_count();
  double seconds = 0.5;

  CLI::App app("Times reel's workloads, eagerly and replayed.", "reel-bench");
  app.add_option("workloads", chosen, "Which to run; with nothing chosen, everything is timed")
      ->check(CLI::IsMember(workloads));
  app.add_option("--threads", threads, "How many threads to use")->capture_default_str();
  app.add_option("--seconds", seconds, "How long to time each")->capture_default_str();
  app.add_flag("--families", families, "Time each family of ops, beside the memory's bandwidth");
  app.add_flag("--graphs", graphs, "Time the smallest runs, and building long graphs");
  app.add_option("--checkpoint", checkpoint_folder,
                 "Only time saving 1 GiB in this folder, and restoring it");
  app.add_flag("--serve", serving, "Answer lines of WORKLOAD MODE SECONDS with lines of JSON");
  CLI11_PARSE(app, argc, argv);

  reel::set_thread_count(threads);
  if (serving) {
    bench::serve(workloads);
    return 0;
  }
  if (!checkpoint_folder.empty()) {
    bench::print_checkpoint_costs(checkpoint_folder);
    return 0;
  }
  const bool everything = chosen.empty() && !families && !graphs;
  if (everything || !chosen.empty()) bench::print_table(workloads, chosen, seconds);
  if (everything) fmt::print("\n");
  if (everything || families) bench::print_families(seconds);
  if (everything) fmt::print("\n");
  if (everything || graphs) bench::print_graph_costs(seconds);
} catch (const std::exception& error) {
  std::fprintf(stderr, "reel-bench: %s\n", error.what());
  return 1;
}
