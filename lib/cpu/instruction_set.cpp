// Chooses the vector loops for this processor.
#include <vector>

#include <reel/runtime.hpp>

#include "base/fail.hpp"
#include "base/immortal.hpp"
#include "base/plugin.hpp"
#include "cpu/loops.hpp"

using reel::detail::host::InstructionSet;

extern "C" const InstructionSet reel_loops_baseline;
#if defined(__x86_64__)
extern "C" const InstructionSet reel_loops_avx2;
extern "C" const InstructionSet reel_loops_avx512;
#endif

namespace reel {
namespace detail::host {
namespace {

// Best last. The compiler's check is used because xsimd 8 ignores what the system has enabled.
std::vector<const InstructionSet*> supported_sets() {
  std::vector sets = {&reel_loops_baseline};
#if defined(__x86_64__)
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return sets;
  sets.push_back(&reel_loops_avx2);
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512cd") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512vl")) {
    sets.push_back(&reel_loops_avx512);
  }
#endif
  return sets;
}

const InstructionSet& choose() {
  const std::vector<const InstructionSet*> sets = supported_sets();
  const auto asked = from_environment("REEL_INSTRUCTION_SET");
  if (!asked) return *sets.back();
  for (const InstructionSet* set : sets) {
    if (set->name == *asked) return *set;
  }
  warn(fmt::format("ignoring REEL_INSTRUCTION_SET={}: the best that this processor has is {}",
                   *asked, sets.back()->name));
  return *sets.back();
}

}  // namespace

const InstructionSet& instructions() {
  struct Chosen {
    const InstructionSet* set = &choose();
  };
  return *immortal<Chosen>().set;
}

}  // namespace detail::host

std::string_view instruction_set() { return detail::host::instructions().name; }

}  // namespace reel
