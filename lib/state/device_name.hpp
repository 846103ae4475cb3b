// TensorFlow's names of devices, in which any field may be left out.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace reel::detail {

struct DeviceName {
  // Sets the fields that `text` gives. Throws if it is not a name.
  void merge(std::string_view text);

  // Such as "/job:worker/task:0/device:GPU:1".
  std::string text() const;

  // Whether it could name one of this many processors on this machine.
  bool is_among(int cpus) const {
    return (type.empty() || type == "CPU") && index.value_or(0) < cpus;
  }

  std::string job;
  std::optional<int> replica;
  std::optional<int> task;
  std::string type;
  std::optional<int> index;
};

}  // namespace reel::detail
