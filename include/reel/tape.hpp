#pragma once

#include <functional>
#include <initializer_list>
#include <memory>
#include <utility>
#include <vector>

#include <reel/tensor.hpp>

#pragma GCC visibility push(default)
namespace reel {

class Variable;

namespace detail {
class History;
}

/// What a gradient is taken with respect to: a tensor, or a variable with all its reads.
class Source {
 public:
  /// A tensor.
  Source(Tensor tensor) : tensor_(std::move(tensor)) {}
  /// A variable.
  Source(const Variable& variable);

 private:
  friend struct detail::Access;

  Tensor tensor_;
};

/// A list of sources: braces, or a vector of tensors or of variables.
struct Sources : std::vector<Source> {
  /// `{x, w}`.
  Sources(std::initializer_list<Source> sources) : vector(sources) {}
  /// From a vector.
  template <std::convertible_to<Source> T>
  Sources(const std::vector<T>& sources) : vector(sources.begin(), sources.end()) {}
};

/// What is differentiated: a tensor, or a list whose sum is meant.
struct Targets : std::vector<Tensor> {
  /// One tensor, or a variable to read.
  template <std::convertible_to<Tensor> T>
  Targets(const T& target) : vector{target} {}
  /// `{y, z}`.
  Targets(std::initializer_list<Tensor> targets) : vector(targets) {}
  /// From a vector.
  Targets(std::vector<Tensor> targets) : vector(std::move(targets)) {}
};

/// Options of a gradient computation.
struct GradientOptions {
  Tensor upstream{};  ///< The gradient arriving at the target; by default ones, as for its sum.
  bool zeros_if_unconnected = false;  ///< Give zeros, not an undefined tensor, for such a source.
  std::vector<Tensor> constants{};  ///< Tensors to hold constant: nothing flows back through them.
  /// Called during the backward pass, as soon as the gradient of the source at `index` is whole.
  std::function<void(std::size_t index, const Tensor& gradient)> on_gradient{};
};

/// Options of a Tape.
struct TapeOptions {
  bool persistent = false;      ///< Allow any number of `gradient` calls, and note their ops too.
  bool watch_variables = true;  ///< Watch each trainable variable that is read.
};

/// Notes the ops that this thread runs while the tape lives, so as to differentiate them. Tapes
/// nest: an outer one sees the gradients that an inner one computes.
///
///     Variable w(tensor(3.f));
///     Tape tape;
///     Tensor slope = tape.gradient(w * w, w);   // 6
class Tape {
 public:
  /// Starts noting ops. The tape must be used and destroyed on this thread.
  explicit Tape(const TapeOptions& options = {});
  Tape(const Tape&) = delete;
  Tape& operator=(const Tape&) = delete;
  ~Tape();

  /// Follows `source` through the ops that come after. It must be floating-point.
  void watch(const Source& source);

  /// The gradient of `target` with respect to a watched source or anything computed from one;
  /// undefined if the two are not connected. A tape that is not persistent stops here and frees
  /// what it held.
  Tensor gradient(const Tensor& target, const Source& source, const GradientOptions& options = {});

  /// The gradients for several sources, in one pass.
  std::vector<Tensor> gradients(const Targets& targets, const Sources& sources,
                                const GradientOptions& options = {});

  /// The variables being watched, in the order of their first use.
  std::vector<Variable> watched_variables() const;

 private:
  std::unique_ptr<detail::History> history_;
};

/// No gradient flows back through the ops that this thread runs or records while it lives. Only a
/// tape that is opened inside it sees them.
class NoGradient {
 public:
  NoGradient();
  NoGradient(const NoGradient&) = delete;
  NoGradient& operator=(const NoGradient&) = delete;
  ~NoGradient();

 private:
  std::int64_t hidden_before_;
  bool stopped_before_;
};

/// Gradients of recorded tensors, found from their graph with no tape. They are new nodes of that
/// graph, or undefined where no target depends on the source.
std::vector<Tensor> gradients(const Targets& targets, const Sources& sources,
                              const GradientOptions& options = {});

}  // namespace reel
#pragma GCC visibility pop
