// A kernel cannot throw. It notes the first bad value that it meets, and until the host has thrown
// that, no kernel updates a variable.
#pragma once

#include "core/array.hpp"

namespace reel::detail::gpu {

class Gpu;

struct Fault {
  enum Kind : unsigned char {
    none,
    gather_index,
    scatter_index,
    index,
    label,
    divisor,
    exponent,
    bounds,
    true_count,
    singular,
    singular_triangle,
    indefinite,
    eigh_iteration,
    svd_iteration,
    on_other_rank,
    aborted_exchange
  };

  int kind = none;
  long long value = 0;
  long long limit = 0;
  volatile int* news = nullptr;  // in pinned memory, where the host sees it without waiting
};

// A GPU's Fault, as the host keeps it. That GPU must be the current one.
class FaultRecord {
 public:
  void open(Gpu& gpu);

  // Waits for all work so far, and throws if a kernel met a bad value.
  void wait_and_throw();
  // The same, but only once one is known to have.
  void throw_if_known();

  Fault* own = nullptr;
  Fault* incoming = nullptr;  // room for another GPU's

 private:
  Fault wait_and_clear();

  Gpu* gpu_ = nullptr;
  volatile int* news_ = nullptr;
};

// While it lives, it says whether this thread's launches update a variable in place.
class Updating {
 public:
  explicit Updating(bool updates);
  Updating(const Updating&) = delete;
  Updating& operator=(const Updating&) = delete;
  ~Updating();

  static bool is_on();
  // For a span that is no scope.
  static void turn(bool on);

 private:
  bool before_;
};

// Each gives the current GPU's Fault to the next launch, and orders that in a captured graph. The
// second is null unless the launch is an update.
Fault* fault_to_report();
const Fault* fault_to_heed();

// Kernels. A fault at `other`, which is a copy of another GPU's, becomes the current GPU's.
void adopt_fault(const Fault* other);
// After an exchange: `others` is not 0 if any rank had a fault, and `aborted` is on the host.
void adopt_exchange_fault(const int* others, const volatile int* aborted);
// Accelerator::put_back_after_fault.
void put_back_after_fault(const Array& old, const Array& fresh);

}  // namespace reel::detail::gpu
