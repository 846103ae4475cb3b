#include "checkpoints.hpp"

#include <fmt/format.h>

#include <fstream>

#include "workload.hpp"

namespace bench {
namespace {

double peak_memory() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmHWM:") {
  }
  double kilobytes = 0;
  status >> kilobytes;
  return kilobytes;
}

}  // namespace

void print_checkpoint_costs(const std::filesystem::path& folder) {
  using namespace reel;
  const InteractiveSession session;
  for (int i = 0; i < 4; ++i) {
    get_variable(fmt::format("w{}", i), {8192, 8192}, {.initializer = init::constant(i + 1)});
  }
  session.initialize_remaining();
  const Saver saver;
  release_cached_memory();
  std::ofstream("/proc/self/clear_refs") << 5;  // starts the peak anew
  const double before = peak_memory();
  // A virtual machine is slow to hand out memory for the first time, for the file cache too.
  saver.save(session, folder / "warm-up/model");
  std::filesystem::remove_all(folder / "warm-up");
  const double saving = seconds_for([&] { saver.save(session, folder / "model"); });
  const double restoring = seconds_for([&] { saver.restore(session, folder); });
  fmt::print("{{\"save\": {}, \"restore\": {}, \"extra_memory\": {}}}\n", saving, restoring,
             peak_memory() / before - 1);
}

}  // namespace bench
