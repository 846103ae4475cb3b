#include "tuning.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <vector>

#include "capture.hpp"
#include "core/element.hpp"
#include "disk_cache.hpp"
#include "event.hpp"

namespace reel::detail::gpu {
namespace {

// Of a few runs, or infinity. As a graph, since a small kernel takes less time than its launch.
float milliseconds_of(FunctionRef<bool()> run, float best_so_far) {
  constexpr int repeats = 4;
  constexpr int rounds = 3;
  // The first run loads the kernel.
  bool ran = run();
  Capture graph;
  if (ran) {
    try {
      graph.record([&] {
        for (int i = 0; i < repeats; ++i) {
          ran = ran && run();
        }
      });
    } catch (const Error&) {
      return INFINITY;  // it would spoil a step's graph too
    }
  }
  float best = INFINITY;
  for (int round = 0; ran && round < rounds; ++round) {
    const Event start = mark(current_stream(), cudaEventDefault);
    graph.launch();
    const Event end = mark(current_stream(), cudaEventDefault);
    float elapsed = 0;
    check(cudaEventSynchronize(end.get()), "timing an algorithm");
    check(cudaEventElapsedTime(&elapsed, start.get(), end.get()), "timing an algorithm");
    best = std::min(best, elapsed);
    // A first launch is slower, but not by this much.
    constexpr float slack = 0.1F;
    if (best > 1.25F * best_so_far + slack) {
      break;
    }
  }
  return best;
}

}  // namespace

std::optional<int> fastest_of(std::string_view problem, int count, FunctionRef<bool(int)> run) {
  if (count <= 1) {
    return count == 1 ? std::optional(0) : std::nullopt;
  }
  Gpu& gpu = Gpu::current();
  const std::string key = fmt::format("sm_{} with {} processors, {} candidates, {}",
                                      gpu.architecture, gpu.processors, count, problem);
  if (const std::optional<std::string> kept = read_cached(key)) {
    int choice = -1;
    std::from_chars(kept->data(), kept->data() + kept->size(), choice);
    if (choice >= 0 && choice < count) {
      return choice;
    }
  }
  if (Capture::current() != nullptr) {
    return 0;
  }
  const std::lock_guard lock(gpu.libraries);
  std::vector<float> times(count, INFINITY);
  for (int i = 0; i < count; ++i) {
    times[i] = milliseconds_of([&] { return run(i); }, std::ranges::min(times));
  }
  const auto best = std::ranges::min_element(times);
  if (std::isinf(*best)) {
    return std::nullopt;
  }
  const auto choice = static_cast<int>(best - times.begin());
  write_cached(key, std::to_string(choice));
  return choice;
}

bool starts_with_nan(const void* result, DType dtype) {
  return with_element_type(dtype, [&]<class T>() {
    T first{};
    check(cudaMemcpyAsync(&first, result, sizeof first, cudaMemcpyDeviceToHost, current_stream()),
          "trying an algorithm");
    check(cudaStreamSynchronize(current_stream()), "trying an algorithm");
    return std::isnan(convert<double>(first));
  });
}

}  // namespace reel::detail::gpu
