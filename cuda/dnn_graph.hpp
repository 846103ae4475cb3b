// The seam to cuDNN's graph API. NVIDIA's frontend is slow to compile, so only dnn_graph.cpp sees
// it. The simulator stands in for that file.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include <reel/dtype.hpp>
#include <reel/shape.hpp>

namespace reel::detail::gpu::dnn {

enum class Operation : std::uint8_t {
  convolve,             // x, filter, and perhaps bias and addend -> y
  input_gradient,       // y, filter -> x
  filter_gradient,      // x, y -> filter
  attend,               // query, key, value, and perhaps bias -> y, log_sums
  attention_gradients,  // all those, and dy -> d_query, d_key, d_value
};

enum class Relu : std::uint8_t {
  none,
  built_in,       // has the fastest engines, but they may turn NaN into 0
  by_comparison,  // never does
};

// The part that an array plays.
enum Role : std::uint8_t {
  x,
  filter,
  y,
  bias,
  addend,
  query,
  key,
  value,
  log_sums,
  dy,
  d_query,
  d_key,
  d_value,
};

inline constexpr int roles = d_value + 1;

// Whatever their order in memory, a convolution's axes are listed as batch or outputs, channels,
// and two or three of space; those of attention as batch, heads, positions and depth.
struct Placed {
  bool operator==(const Placed&) const = default;
  bool is_present() const { return shape.rank() != 0; }

  DType dtype = float32;
  Shape shape;
  Dims strides;
};

struct Problem {
  bool operator==(const Problem&) const = default;

  Operation operation = Operation::convolve;
  std::array<Placed, roles> arrays{};
  bool repeats_bits = true;
  bool allows_tf32 = false;

  // Of a convolution.
  Dims pads_before{};
  Dims pads_after{};
  Dims strides{};
  Dims dilations{};
  Relu relu = Relu::none;

  // Of attention.
  float scale = 1;
  bool causal = false;
};

// By role. Each is a multiple of `alignment`.
using Addresses = std::array<void*, roles>;
inline constexpr std::uintptr_t alignment = 16;

// The engines that may solve a problem, the likeliest first.
class Engines {
 public:
  Engines() = default;
  Engines(const Engines&) = delete;
  Engines& operator=(const Engines&) = delete;
  virtual ~Engines() = default;

  // Builds an engine unless that is done, and gives the bytes of its workspace; or nothing if it
  // cannot be built.
  virtual std::optional<std::int64_t> prepare(int engine, cudaStream_t stream) = 0;
  // Queues one that is prepared. It may still refuse.
  virtual bool run(int engine, const Addresses& addresses, void* workspace,
                   cudaStream_t stream) = 0;

  int count = 0;
  int worth_timing = 0;  // the first few; the others are unlikely to win, or slow to build
  std::string names;     // of those
  std::string refusal;   // why there are none, or why the latest call failed
};

// cuDNN on the current GPU, for one thread at a time.
class Library {
 public:
  Library() = default;
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;
  virtual ~Library() = default;

  virtual std::size_t version() const = 0;
  virtual std::unique_ptr<Engines> engines_for(const Problem& problem, cudaStream_t stream) = 0;
};

std::unique_ptr<Library> open_library();

}  // namespace reel::detail::gpu::dnn
