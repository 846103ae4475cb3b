#include "core/update_guard.hpp"

#include "core/apply.hpp"

namespace reel::detail {

Tensor guarded_on_gpu(const Tensor& old, Tensor fresh) {
  if (!old.defined() || body(old).data == body(fresh).data) {
    return fresh;
  }
  const Device device = body(fresh).device;
  Accelerator& gpus = accelerator_for(device);
  // A shape is the host's, so the GPU could not put that back.
  if (old.shape() != fresh.shape()) {
    gpus.synchronize();
    return fresh;
  }
  if (!claim_buffer(body(fresh))) {
    fresh = dense_copy(fresh);
  }
  gpus.put_back_after_fault(body(moved_to(old, device)), body(fresh));
  return fresh;
}

}  // namespace reel::detail
