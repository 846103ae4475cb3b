#pragma once

#include <concepts>
#include <cstdint>
#include <optional>

#include <reel/arguments.hpp>
#include <reel/tensor.hpp>

#pragma GCC visibility push(default)
namespace reel::random {

// Draws come from the Philox generator of the current store or graph. They are ops: each replay
// draws afresh, and draws what the same eager code would. They do not depend on the thread count.

/// Restarts the generator of the current store, or seeds that of the current graph for sessions
/// made later. From then on a new variable's initial value depends only on `seed` and its name.
/// Without a seed, every store, thread and session draws different numbers.
void seed(std::uint64_t seed);

/// The whole state of the current generator, as uint64 [2], to save with a checkpoint.
Tensor state();

/// Makes the current generator go on from a `state()`, and returns that. In a graph, run the
/// result.
Tensor set_state(const Tensor& state);

/// A key for stateless draws, as uint64 [2].
Tensor key(std::uint64_t seed);

/// `count` independent keys that follow from `key`, as the rows of the result.
Tensor split(const Tensor& key, std::int64_t count = 2);

/// Where one op's random bits come from.
class Seed {
 public:
  /// The current generator.
  Seed() = default;
  /// A private generator: the op gives the same numbers at each eager call, and a sequence when
  /// replayed.
  template <std::integral T>
  Seed(T number) : number_(static_cast<std::uint64_t>(number)) {}
  /// No generator: the op is a pure function of this key, which may be fed.
  Seed(Tensor key) : tensor_(std::move(key)) {}

 private:
  friend struct detail::Access;

  std::optional<std::uint64_t> number_;
  Tensor tensor_;
};

/// Options of `uniform`.
struct UniformOptions {
  double low = 0;         ///< The least possible value.
  double high = 1;        ///< The bound that is never reached.
  DType dtype = float32;  ///< A floating-point type.
  Seed seed{};            ///< A number or a key.
};

/// Numbers spread evenly over [low, high).
Tensor uniform(const Sizes& shape, const UniformOptions& options = {});

/// Options of `normal` and `truncated_normal`.
struct NormalOptions {
  double mean = 0;        ///< The centre.
  double stddev = 1;      ///< The standard deviation, before any truncation.
  DType dtype = float32;  ///< A floating-point type.
  Seed seed{};            ///< A number or a key.
};

/// Normally distributed numbers.
Tensor normal(const Sizes& shape, const NormalOptions& options = {});

/// Normal numbers, drawn again while they are two or more deviations from the mean.
Tensor truncated_normal(const Sizes& shape, const NormalOptions& options = {});

/// Gamma numbers of scale 1, in the type of `concentration`, which broadcasts to `shape` and gives
/// NaN unless it is positive. The gradient by it is that of a sample of fixed quantile.
Tensor gamma(const Sizes& shape, Operand concentration, const Seed& seed = {});

/// int64 numbers in [low, high), each as likely as any other. The bounds are numbers or scalars.
Tensor integers(const Sizes& shape, Operand low, Operand high, const Seed& seed = {});

/// Bools that are true with `probability`, which broadcasts to `shape`.
Tensor bernoulli(const Sizes& shape, Operand probability, const Seed& seed = {});

/// `count` int64 classes for each row of `logits`, with the probabilities of its softmax:
/// [..., classes] gives [..., count]. A row that has no softmax is an error.
Tensor categorical(const Tensor& logits, Operand count, const Seed& seed = {});

/// The int64 numbers below `count`, in a random order.
Tensor permutation(Operand count, const Seed& seed = {});

/// The rows of `x` in a random order. The gradient follows them.
Tensor shuffle(const Tensor& x, const Seed& seed = {});

}  // namespace reel::random
#pragma GCC visibility pop
