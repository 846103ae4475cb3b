#pragma once

#include <cstdint>
#include <string>

#pragma GCC visibility push(default)
namespace reel {

/// Where a tensor's elements live and its ops run.
struct Device {
  /// The families of device; each has one backend.
  enum class Kind : std::uint8_t { cpu, cuda };

  Kind kind = Kind::cpu;   ///< Which family.
  std::int16_t index = 0;  ///< Which device of that family.

  /// The same kind and index.
  friend bool operator==(const Device&, const Device&) = default;
};

/// The host processor.
constexpr Device cpu() { return {}; }

/// "cpu:0" or "cuda:1".
std::string to_string(Device device);

}  // namespace reel
#pragma GCC visibility pop
