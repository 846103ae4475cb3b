#include "limits.hpp"

#include <algorithm>
#include <cstring>

namespace bench {
namespace {

constexpr int rounds = 20'000;
constexpr int chains = 12;  // enough to hide the latency, and they fit in 16 registers

// Each runs `rounds` multiply-adds on each of `chains` vectors, and gives a vector's floats.
#if defined(__x86_64__)
// NOLINTBEGIN(bugprone-macro-parentheses): an assembler text takes none
#define REEL_MULTIPLY_ADDS(name, features, lanes, instructions)         \
  [[gnu::target(features)]] int name() {                                \
    using Vector [[gnu::vector_size(4 * (lanes))]] = float;             \
    const Vector factor = {};                                           \
    Vector sums[chains] = {};                                           \
    for (int i = 0; i < rounds; ++i) {                                  \
      _Pragma("GCC unroll 12") for (Vector & sum : sums) {              \
        asm volatile(instructions : "+x"(sum) : "x"(factor) : "xmm15"); \
      }                                                                 \
    }                                                                   \
    return lanes;                                                       \
  }

// NOLINTEND(bugprone-macro-parentheses)

REEL_MULTIPLY_ADDS(on_avx512, "avx512f", 16, "vfmadd231ps %1, %1, %0")
REEL_MULTIPLY_ADDS(on_avx2, "avx2,fma", 8, "vfmadd231ps %1, %1, %0")
REEL_MULTIPLY_ADDS(on_baseline, "sse2", 4,
                   "movaps %1, %%xmm15; mulps %1, %%xmm15; addps %%xmm15, %0")

#undef REEL_MULTIPLY_ADDS

int multiply_and_add() {
  const std::string_view set = reel::instruction_set();
  return set == "avx512" ? on_avx512() : set == "avx2" ? on_avx2() : on_baseline();
}
#else
int multiply_and_add() {
  using Vector [[gnu::vector_size(16)]] = float;
  const Vector factor = {};
  Vector sums[chains] = {};
  for (int i = 0; i < rounds; ++i) {
#pragma GCC unroll 12
    for (Vector& sum : sums) {
      asm volatile("fmla %0.4s, %1.4s, %1.4s" : "+w"(sum) : "w"(factor));
    }
  }
  return 4;
}
#endif

// `work` gets its thread's number. Noise only ever slows a trial down.
template <class Action>
double best_seconds(int threads, const Action& work) {
  const auto on_all_threads = [&] {
#pragma omp parallel for num_threads(threads)
    for (int thread = 0; thread < threads; ++thread) work(thread);
  };
  return reel::benchmark(on_all_threads, {.seconds = 0.01}).fastest;
}

double flop_per_second() {
  const int threads = reel::thread_count();
  const int lanes = multiply_and_add();
  return 2.0 * rounds * chains * lanes * threads /
         best_seconds(threads, [](int) { multiply_and_add(); });
}

// Half of the bytes are read, and half are written. One thread may beat several on few bytes.
double seconds_to_copy(double bytes) {
  const auto half = static_cast<std::int64_t>(bytes / 2);
  // Tensors, to get memory of the kind that ops get.
  const reel::Tensor memory = reel::zeros({2 * half}, reel::uint8) + 1;
  // NOLINTNEXTLINE: nothing else refers to it
  auto* from = const_cast<std::uint8_t*>(memory.data<std::uint8_t>().data());
  const auto on = [&](int threads) {
    const std::int64_t share = half / threads;
    return best_seconds(threads, [&](int thread) {
      std::memcpy(from + half + thread * share, from + thread * share, share);
    });
  };
  return std::min(on(1), on(reel::thread_count()));
}

}  // namespace

double least_seconds(const Work& work, reel::DType dtype) {
  if (device != reel::cpu()) {
    return 0;
  }
  if (work.flop > 0) {
    return work.flop / flop_per_second() * (dtype == reel::float64 ? 2 : 1);
  }
  return work.bytes > 0 ? seconds_to_copy(work.bytes) : 0;
}

}  // namespace bench
