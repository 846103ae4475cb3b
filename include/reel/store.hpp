#pragma once

#include <memory>
#include <vector>

#include <reel/scope.hpp>
#include <reel/variable.hpp>

#pragma GCC visibility push(default)
namespace reel {

namespace detail {
class Registry;
}

/// The named variables, collections and random generator of eager code. Copies are the same store.
///
/// Each thread starts in a store of its own, which lists only what `get_variable` makes. A store
/// that you open also lists directly constructed variables, and frees everything when it ends.
class Store {
 public:
  /// An empty store with an unseeded generator.
  Store();

  /// Makes this the thread's store, at its root scope, while the result lives. Code there is eager,
  /// unless it is in a traced function.
  Scope as_default() const;

  /// The store's global variables, sorted by name.
  std::vector<Variable> variables() const;
  /// Those of them that are trainable.
  std::vector<Variable> trainable_variables() const;
  /// The others.
  std::vector<Variable> non_trainable_variables() const;

  /// A separate store with variables of the same names and values, and the same random state.
  Store clone() const;

 private:
  std::shared_ptr<detail::Registry> registry_;
};

/// Whether ops on this thread run at once without being recorded.
bool executing_eagerly();

}  // namespace reel
#pragma GCC visibility pop
