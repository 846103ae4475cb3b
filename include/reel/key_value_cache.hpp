#pragma once

#include <memory>

#include <reel/attention.hpp>
#include <reel/variable.hpp>

#pragma GCC visibility push(default)
namespace reel::nn {

/// The keys and values of the positions that a decoder has seen so far.
///
/// With a capacity, as `KeyValueCache cache{.capacity = 1024}`, it is written in place, and one
/// recording of a traced function that captures it serves every token. It is for inference. Its
/// first use makes three local variables, which later copies of the cache share. Those outlive a
/// call, so a traced function or a recorded loop that has a cache of its own must `clear` it first.
///
/// Without one it grows, and gradients flow through it. A traced function or a recorded loop then
/// takes and returns the two tensors; it refuses a cache from outside, which a replay could not
/// update.
struct KeyValueCache {
  /// Adds `key` and `value`, each [..., heads, positions, depth], and attends to all that it holds.
  /// `causal` counts the earlier positions too. A mask or a bias covers all of them, or with a
  /// capacity all of that. Going past the capacity is an error, which adds nothing.
  Tensor attend(const Tensor& query, const Tensor& key, const Tensor& value,
                AttentionOptions options = {});

  /// How many positions it holds, as an int64 scalar.
  Tensor length() const;
  /// Forgets them all.
  void clear();

  Tensor keys{};                  ///< If it grows: [..., heads, positions, depth], or undefined.
  Tensor values{};                ///< Likewise.
  std::shared_ptr<void> token{};  ///< Set by `attend`, so that a recording can tell if it lives on.
  std::int64_t capacity = 0;      ///< The most positions, or 0 to grow.

  /// What a cache with a capacity writes to.
  struct Rows {
    Variable keys;    ///< [capacity, ..., heads, depth], from the first `attend` on.
    Variable values;  ///< Likewise.
    Variable filled;  ///< How many of those rows count.
  };
  mutable std::shared_ptr<Rows> rows{};  ///< Null before the first use.
};

}  // namespace reel::nn
#pragma GCC visibility pop
