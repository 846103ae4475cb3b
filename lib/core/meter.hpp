// How a profile hears of ops.
#pragma once

#include <span>
#include <string_view>

#include "core/recorder.hpp"

namespace reel::detail {

struct MeteredCall {
  std::span<const Array* const> inputs;
  std::span<const Array* const> outputs;
  Attributes attributes;
};

class Meter {
 public:
  Meter() = default;
  Meter(const Meter&) = delete;
  Meter& operator=(const Meter&) = delete;
  virtual ~Meter() = default;

  // Calls nest. `node` is empty in eager code.
  virtual void begin(const Primitive& primitive, std::string_view node) = 0;
  virtual void end(const MeteredCall& call) = 0;
  // In place of `end`, for one that threw.
  virtual void abandon() noexcept = 0;
};

// One call, for the thread's meter if it has one.
class Metered {
 public:
  explicit Metered(const Primitive& primitive, std::string_view node = {})
      : meter_(listeners.meter) {
    if (meter_ != nullptr) {
      meter_->begin(primitive, node);
    }
  }
  Metered(const Metered&) = delete;
  Metered& operator=(const Metered&) = delete;
  ~Metered() {
    if (meter_ != nullptr) {
      meter_->abandon();
    }
  }

  void finish(const MeteredCall& call) {
    if (meter_ != nullptr) {
      std::exchange(meter_, nullptr)->end(call);
    }
  }

 private:
  Meter* meter_;
};

}  // namespace reel::detail
