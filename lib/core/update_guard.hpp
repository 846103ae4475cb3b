// A GPU finds a bad value after the host has gone on to queue more work. Each change of a variable
// goes through one of these, which keep the variable as it was while such a fault is unreported.
// Neither waits, but either throws the fault if news of it has reached the host.
#pragma once

#include "core/accelerator.hpp"
#include "core/placement.hpp"

namespace reel::detail {

// For an update in place. While it lives, the kernels that this thread launches on `device` do
// nothing after a fault. It serves copies, elementwise ops, scatters and optimizers' steps.
class UpdateGuard {
 public:
  explicit UpdateGuard(Device device) {
    if (is_gpu(device)) [[unlikely]] {
      gpus_ = &accelerator_for(device);
      gpus_->begin_update(device);
    }
  }
  UpdateGuard(const UpdateGuard&) = delete;
  UpdateGuard& operator=(const UpdateGuard&) = delete;
  ~UpdateGuard() {
    if (gpus_ != nullptr) [[unlikely]] {
      gpus_->end_update();
    }
  }

 private:
  Accelerator* gpus_ = nullptr;
};

Tensor guarded_on_gpu(const Tensor& old, Tensor fresh);

// For a value that is to replace `old`: `fresh`, which has the elements of `old` after a fault.
// Call it outside any UpdateGuard. It copies `fresh` only if something else holds that.
inline Tensor guarded(const Tensor& old, Tensor fresh) {
  return is_gpu(body(fresh).device) ? guarded_on_gpu(old, std::move(fresh)) : std::move(fresh);
}

}  // namespace reel::detail
