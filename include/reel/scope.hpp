#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <reel/init.hpp>
#include <reel/variable.hpp>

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

/// What `get_variable` does about variables that exist.
enum class Reuse : std::uint8_t {
  inherit,    ///< As in the enclosing scope. At the root, the name must be new.
  yes,        ///< The variable must exist.
  automatic,  ///< Make the variable or return it.
};

/// Options of a VariableScope. Nested scopes inherit them.
struct VariableScopeOptions {
  Reuse reuse = Reuse::inherit;  ///< Whether variables are made or found.
  Initializer initializer{};     ///< The default initializer.
  std::optional<DType> dtype{};  ///< The default type.
  /// Number the name if it was opened before: "dense", "dense_1". The count restarts each time the
  /// enclosing scope is opened, so a second pass meets the same names.
  bool unique = false;
};

/// Puts a prefix on the names that `get_variable` uses, and opens a name scope too.
///
///     VariableScope scope("net", {.reuse = Reuse::automatic});
///     Variable w = get_variable("w", {2, 1});   // "net/w:0"
class VariableScope : public Scope {
 public:
  /// Opens `name` inside the current variable scope.
  explicit VariableScope(std::string_view name, const VariableScopeOptions& options = {});

  /// The whole prefix, such as "outer/net".
  std::string name() const;
};

/// Options of `get_variable`.
struct GetVariableOptions {
  /// By default the scope's, else float32.
  std::optional<DType> dtype{};
  /// By default the scope's, else Glorot uniform, or zeros for integers.
  Initializer initializer{};
  /// Whether tapes watch it and optimizers step it.
  bool trainable = true;
  /// The collections that it joins in place of `keys::global_variables`.
  std::optional<std::vector<std::string>> collections{};
};

/// Makes or finds the variable `name` under the current variable scope, as the scope's `reuse`
/// says. The shape may be left out when the variable exists.
Variable get_variable(std::string_view name, const Shape& shape = Shape::any(),
                      const GetVariableOptions& options = {});

}  // namespace reel
#pragma GCC visibility pop
