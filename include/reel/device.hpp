#pragma once

#include <cstdint>
#include <iosfwd>
#include <string>
#include <type_traits>

#pragma GCC visibility push(default)
namespace reel::detail {
int own_gpu_index(int index);
}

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

/// An NVIDIA GPU. Using one that is not there is an error that says why. On a rank that sees only
/// one, that one is also `cuda(distributed::local_rank())`.
constexpr Device cuda(int index = 0) {
  if (!std::is_constant_evaluated() && index > 0) index = detail::own_gpu_index(index);
  return {Device::Kind::cuda,
          static_cast<std::int16_t>(index < 0 || index > INT16_MAX ? -1 : index)};
}

/// How many GPUs there are; 0 without a driver or reel's CUDA plugin. The first call loads that.
int gpu_count();

/// Waits until all GPUs have done the work that they were given, and throws what it met. Reading a
/// tensor waits by itself, so this is for timing.
void synchronize();

/// Whether float32 products and convolutions on GPUs may round their inputs to TF32's 10 bits, for
/// the whole process. That is faster, and off until it is asked for.
void allow_tf32(bool allowed);

/// Whether GPUs may use algorithms that sum in whatever order their threads arrive, for the whole
/// process. Some gradients are faster so, but differ in their last bits from run to run. It is off
/// until it is asked for.
void allow_nondeterminism(bool allowed);

/// "cpu:0" or "cuda:1".
std::string to_string(Device device);

/// Writes `to_string(device)`.
std::ostream& operator<<(std::ostream& stream, Device device);

}  // namespace reel
#pragma GCC visibility pop
