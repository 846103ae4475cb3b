// The hardware's part of a kernel, on the host. Fused kernels include it too, so it has no
// includes.
#pragma once

#define REEL_DEVICE inline
#define REEL_SHARED static
#define REEL_KERNEL
#define REEL_LARGE_KERNEL
#define REEL_UNROLL
#define REEL_ROLLED
#define REEL_MATH(function) __builtin_##function

namespace reel::simulator {

struct Position {
  int thread;
  long long block;
  long long blocks;
};

// What a launch takes for the address of a kernel.
struct Entry {
  void (*run)(const void* argument);
  unsigned long argument_bytes;
  bool cooperates;  // if not, its threads are a plain loop
};

#pragma GCC visibility push(default)
extern "C" {
extern Position reel_position;
void reel_barrier();
unsigned reel_shuffle(unsigned word, int mask);
float reel_widen(unsigned short bits, bool is_brain);
unsigned short reel_narrow(float value, bool is_brain);
}
#pragma GCC visibility pop

template <auto kernel, class Argument>
constexpr Entry entry_for(void (* /*type*/)(Argument), bool cooperates) {
  return {[](const void* argument) { kernel(*static_cast<const Argument*>(argument)); },
          sizeof(Argument), cooperates};
}

}  // namespace reel::simulator

namespace reel::detail::gpu {

inline int thread_index() { return simulator::reel_position.thread; }
inline long long block_index() { return simulator::reel_position.block; }
inline long long block_count() { return simulator::reel_position.blocks; }
inline void barrier() { simulator::reel_barrier(); }
inline void let_next_kernel_start() {}
inline void await_earlier_kernels() {}
inline void prefetch(const void* /*data*/, int /*bytes*/) {}
inline unsigned shuffle(unsigned word, int mask) { return simulator::reel_shuffle(word, mask); }

inline float shuffled(float value, int mask) {
  return __builtin_bit_cast(float, shuffle(__builtin_bit_cast(unsigned, value), mask));
}

inline float infinity() { return __builtin_inff(); }
inline float quick_exp(float x) { return __builtin_expf(x); }

inline bool claim(int* flag, int value) {
  if (*flag != 0) {
    return false;
  }
  *flag = value;
  return true;
}

inline float from_float16(unsigned short bits) { return simulator::reel_widen(bits, false); }
inline float from_bfloat16(unsigned short bits) { return simulator::reel_widen(bits, true); }
inline unsigned short to_float16(float value) { return simulator::reel_narrow(value, false); }
inline unsigned short to_bfloat16(float value) { return simulator::reel_narrow(value, true); }

template <class Body>
concept Cooperates = Body::cooperates;

template <class Body>
const void* entry_of() {
  static constexpr simulator::Entry entry{
      [](const void* body) { (*static_cast<const Body*>(body))(); }, sizeof(Body),
      Cooperates<Body>};
  return &entry;
}

}  // namespace reel::detail::gpu
