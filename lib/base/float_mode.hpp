// The floating-point mode in which kernels run.
#pragma once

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
    if (differs()) write(wanted | (saved_ & status_bits), false);
  }
  KernelFloatMode(const KernelFloatMode&) = delete;
  KernelFloatMode& operator=(const KernelFloatMode&) = delete;
  ~KernelFloatMode() {
    if (differs()) write(saved_, true);
  }

 private:
#if defined(__x86_64__)
  using Word = std::uint32_t;
  static constexpr Word wanted = 0x9FC0;  // flush to zero, denormals are zero, all traps masked
  static constexpr Word status_bits = 0x3F;
  static Word read() { return _mm_getcsr(); }
  // Zen 5 predicts what each `ldmxcsr` loads, by a short hash of its address. Two that collide are
  // always mispredicted, which doubles a tiny op's time. So there are only two, one bit apart.
  [[gnu::noinline]] static void write(const Word& mode, bool restores) {
    asm volatile(
        "testb %1, %1; jnz 1f\n"
        ".p2align 4; ldmxcsr (%0); jmp 2f\n"
        ".p2align 3; 1: ldmxcsr (%0); 2:"
        :
        : "D"(&mode), "q"(restores), "m"(mode)
        : "cc");
  }
#elif defined(__aarch64__)
  using Word = std::uint64_t;
  static constexpr Word wanted = Word{1} << 24;  // flush to zero
  static constexpr Word status_bits = 0;
  static Word read() {
    Word mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(Word mode, bool /*restores*/) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
#error "reel runs on x86-64 and 64-bit Arm"
#endif

  bool differs() const { return (saved_ & ~status_bits) != wanted; }

  Word saved_;
};

}  // namespace reel::detail
