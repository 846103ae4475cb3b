#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <reel/device.hpp>
#include <reel/operation.hpp>
#include <reel/tape.hpp>

#pragma GCC visibility push(default)
namespace reel {

namespace detail {
struct Context;
}

/// While it lives, something is this thread's default: a store, a graph or a scope. Scopes must
/// end on the thread that opened them.
class [[nodiscard]] Scope {
 public:
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope();

 protected:
  /// For reel's own scopes.
  explicit Scope(detail::Context context);
  /// What this scope made current.
  const detail::Context& context() const { return *context_; }

 private:
  friend struct detail::Access;

  std::unique_ptr<detail::Context> context_;
};

/// Puts a prefix on the names of nodes and of directly constructed variables.
class NameScope : public Scope {
 public:
  /// Opens `name` inside the current scope; in a graph, a second "s" becomes "s_1". A name that
  /// ends in a slash is entered as it is, from the root, and an empty one is the root.
  explicit NameScope(std::string_view name);

  /// The whole prefix, such as "outer/s_1/".
  std::string name() const;
};

/// Makes the nodes that are recorded while it lives run after some operations. Nested scopes add
/// up. Eager code and replays already keep the order of reads and updates, so this is for having
/// something run that nothing else needs.
class ControlDependencies : public Scope {
 public:
  /// Adds `operations`; a tensor stands for its node.
  explicit ControlDependencies(const std::vector<Operation>& operations);
  /// Drops those of the enclosing scopes.
  explicit ControlDependencies(std::nullopt_t /*none*/);
};

/// `tensors` as new ones, which are given only after all of them and `operations` have run.
std::vector<Tensor> with_dependencies(const std::vector<Operation>& operations,
                                      const std::vector<Tensor>& tensors);

/// Steps out to where variables are made: from a branch or loop to its graph, and from a traced
/// function to eager code. Control dependencies and tapes do not reach in, and name scopes do.
class InitScope : public Scope {
 public:
  InitScope();

 private:
  NoGradient no_gradient_;
};

/// Says where ops run. Integers, bools and scalars stay on the host until they meet a GPU's tensor.
class DeviceScope : public Scope {
 public:
  /// Sets some fields of the device's name, and keeps the enclosing scope's for the rest:
  /// "/job:worker/task:1", "/device:GPU:0", "/cpu:0", or "cuda:0". A graph's session checks that
  /// the device is there, and in other code this does.
  explicit DeviceScope(std::string_view name);
  /// The same for `to_string(device)`.
  explicit DeviceScope(Device device) : DeviceScope(to_string(device)) {}
  /// Clears all the fields.
  explicit DeviceScope(std::nullopt_t /*none*/);
};

/// Options of a ReplicaDeviceScope.
struct ReplicaDeviceOptions {
  int ps_tasks = 0;                           ///< With none, the scope does nothing.
  std::string ps_device = "/job:ps";          ///< For variables, with a task added.
  std::string worker_device = "/job:worker";  ///< For all other nodes.
};

/// Names devices as TensorFlow's `replica_device_setter` does: variables are dealt to the parameter
/// tasks in turn, and their slots follow them. An inner DeviceScope wins field by field. The names
/// are kept and exported; reel's own sessions heed only the type and index.
class ReplicaDeviceScope : public Scope {
 public:
  /// Starts with task 0.
  explicit ReplicaDeviceScope(const ReplicaDeviceOptions& options);
};

}  // namespace reel
#pragma GCC visibility pop
