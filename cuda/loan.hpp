// Memory that passes between reel and another library, each with a stream of its own.
#pragma once

#include <memory>

#include "gpu.hpp"

namespace reel::detail::gpu {

// While it lives, the memory is the taker's. Only streams wait, and never the host.
class Loan {
 public:
  // The arguments are those of Accelerator::start_loan.
  Loan(Gpu& gpu, void* stream, bool reel_gives, std::shared_ptr<const void> owner);
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan();

 private:
  Gpu& gpu_;
  cudaStream_t giver_;
  cudaStream_t taker_;
  std::shared_ptr<const void> owner_;
};

}  // namespace reel::detail::gpu
