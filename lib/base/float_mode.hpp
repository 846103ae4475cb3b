// The floating-point mode in which kernels run.
#pragma once

#include <array>
#include <cstdint>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace reel::detail {

// While it lives, this thread rounds to nearest and flushes subnormal numbers to zero, which would
// otherwise cost a hundred cycles each. The caller's mode comes back afterwards.
class KernelFloatMode {
 public:
  KernelFloatMode() : saved_(read()) {
    if (differs()) write(wanted_by_status[saved_ & status_bits]);
  }
  KernelFloatMode(const KernelFloatMode&) = delete;
  KernelFloatMode& operator=(const KernelFloatMode&) = delete;
  ~KernelFloatMode() {
    if (differs()) write(saved_);
  }

 private:
#if defined(__x86_64__)
  using Word = std::uint32_t;
  static constexpr Word wanted = 0x9FC0;  // flush to zero, denormals are zero, all traps masked
  static constexpr Word status_bits = 0x3F;
  static Word read() { return _mm_getcsr(); }
  static void write(const Word& mode) { asm volatile("ldmxcsr %0" : : "m"(mode)); }
#elif defined(__aarch64__)
  using Word = std::uint64_t;
  static constexpr Word wanted = Word{1} << 24;  // flush to zero
  static constexpr Word status_bits = 0;
  static Word read() {
    Word mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(Word mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
#error "reel runs on x86-64 and 64-bit Arm"
#endif

  // x86 loads the mode from memory, and Zen 5 is slower if the word was stored just before.
  static constexpr auto wanted_by_status = [] {
    std::array<Word, status_bits + 1> all{};
    for (Word status = 0; status <= status_bits; ++status) all[status] = wanted | status;
    return all;
  }();

  bool differs() const { return (saved_ & ~status_bits) != wanted; }

  Word saved_;
};

}  // namespace reel::detail
