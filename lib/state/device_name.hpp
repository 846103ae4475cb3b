// TensorFlow's names of devices, in which any field may be left out.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include <reel/device.hpp>

namespace reel::detail {

struct DeviceName {
  // Sets the fields that `text` gives. Throws if it is not a name.
  void merge(std::string_view text);

  // Such as "/job:worker/task:0/device:GPU:1".
  std::string text() const;

  // Nothing if it names no type that reel has. All CPUs are one.
  std::optional<Device> device() const {
    return type == "GPU"   ? cuda(index.value_or(0))
           : type == "CPU" ? std::optional(cpu())
                           : std::nullopt;
  }

  // Whether it could name one of this many processors, or of at most so many GPUs, on this machine.
  bool is_among(int cpus, int gpus) const {
    if (type == "GPU") {
      return index.value_or(0) < gpus && index.value_or(0) < gpu_count();
    }
    return (type.empty() || type == "CPU") && index.value_or(0) < cpus;
  }

  std::string job;
  std::optional<int> replica;
  std::optional<int> task;
  std::string type;
  std::optional<int> index;
};

}  // namespace reel::detail
