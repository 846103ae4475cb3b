#include "loan.hpp"

#include "event.hpp"

namespace reel::detail::gpu {
namespace {

// A loan may end on any thread, so the legacy stream stands in for a thread's own default stream.
// Those two wait for each other.
cudaStream_t foreign_stream(void* given) {
  return given == nullptr || given == cudaStreamPerThread ? cudaStreamLegacy
                                                          : static_cast<cudaStream_t>(given);
}

void order_streams(Gpu& gpu, cudaStream_t earlier, cudaStream_t later) {
  const Using in_use(gpu);
  check(cudaStreamWaitEvent(later, mark(earlier).get(), 0), "ordering streams");
}

}  // namespace

Loan::Loan(Gpu& gpu, void* stream, bool reel_gives, std::shared_ptr<const void> owner)
    : gpu_(gpu),
      giver_(reel_gives ? gpu.stream : foreign_stream(stream)),
      taker_(reel_gives ? foreign_stream(stream) : gpu.stream),
      owner_(std::move(owner)) {
  order_streams(gpu_, giver_, taker_);
}

Loan::~Loan() {
  try {
    if (!driver_is_gone()) {
      order_streams(gpu_, taker_, giver_);
    }
  } catch (const std::exception& error) {
    try_to_warn(error.what());
  }
}

}  // namespace reel::detail::gpu
