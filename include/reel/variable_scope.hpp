#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <source_location>
#include <string>
#include <string_view>
#include <vector>

#include <reel/init.hpp>
#include <reel/scope.hpp>
#include <reel/variable.hpp>

#pragma GCC visibility push(default)
namespace reel {

/// The penalty for a variable's value, as a scalar.
using Regularizer = std::function<Tensor(const Tensor&)>;

/// How a variable is cut into parts, as evenly as can be and with the larger ones first. With
/// neither number given, it is not cut.
struct Partitioner {
  std::int64_t parts = 0;      ///< This many, or with `max_bytes` at most this many.
  std::int64_t max_bytes = 0;  ///< As few as keep each within this size, down to one slice.
  int axis = 0;                ///< The axis that is cut. A scalar is never cut.
};

/// Options of `get_variable`. What is left empty comes from the scope.
struct GetVariableOptions {
  /// By default float32.
  std::optional<DType> dtype{};
  /// By default Glorot uniform, or zeros for integers.
  Initializer initializer{};
  /// Whether tapes watch it and optimizers step it.
  bool trainable = true;
  /// The collections that it joins in place of `keys::global_variables`.
  std::optional<std::vector<std::string>> collections{};
  /// Its result joins `keys::regularization_losses` when the variable is made.
  Regularizer regularizer{};
  /// Makes "NAME/part_0" and so on, which read as one variable and are saved as one tensor.
  /// Gradients, feeds and partial updates take its `parts()`.
  std::optional<Partitioner> partitioner{};
  /// Gives the shape and type too, so leave those and the initializer out.
  Tensor initial_value{};
  /// What optimizers keep it to; each part of a partitioned one.
  Constraint constraint{};
};

/// A call of `get_variable`.
struct VariableRequest {
  std::string name;            ///< In full, such as "net/w".
  Shape shape;                 ///< As it was asked for.
  GetVariableOptions options;  ///< With the scope's defaults.
};

/// Answers a request as the enclosing scopes would.
using Getter = std::function<Variable(const VariableRequest&)>;

/// Stands between `get_variable` and the variables. To give any tensor in a variable's place,
/// return `Variable::computed`.
using CustomGetter = std::function<Variable(const Getter& next, const VariableRequest&)>;

/// What `get_variable` does about variables that exist.
enum class Reuse : std::uint8_t {
  inherit,    ///< As in the enclosing scope. At the root, the name must be new.
  yes,        ///< The variable must exist.
  automatic,  ///< Make the variable or return it.
};

/// Options of a VariableScope. Nested scopes inherit all but the last two.
struct VariableScopeOptions {
  Reuse reuse = Reuse::inherit;              ///< Whether variables are made or found.
  Initializer initializer{};                 ///< The default initializer.
  std::optional<DType> dtype{};              ///< The default type.
  Regularizer regularizer{};                 ///< The default regularizer.
  std::optional<Partitioner> partitioner{};  ///< The default partitioner.
  CustomGetter custom_getter{};              ///< It wraps those of the enclosing scopes.
  /// Number the name if it was opened before: "dense", "dense_1". The count restarts each time the
  /// enclosing scope is opened, so a second pass meets the same names.
  bool unique = false;
  /// Whether it opens a name scope too.
  bool names_ops = true;
};

/// A variable scope as a value, to enter again later.
struct CapturedScope {
  std::string name;              ///< The whole prefix, such as "outer/net"; empty at the root.
  std::string name_scope;        ///< The name scope that it opened, such as "outer/net_1/".
  VariableScopeOptions options;  ///< With those that it inherited.
};

/// Puts a prefix on the names that `get_variable` uses, and opens a name scope too.
///
///     VariableScope scope("net", {.reuse = Reuse::automatic});
///     Variable w = get_variable("w", {2, 1});   // "net/w:0"
class VariableScope : public Scope {
 public:
  /// Opens `name` inside the current variable scope.
  explicit VariableScope(std::string_view name, const VariableScopeOptions& options = {});
  /// Enters `scope` from anywhere, with its own prefix and options but for those given here.
  explicit VariableScope(const CapturedScope& scope, const VariableScopeOptions& options = {});

  /// The whole prefix, such as "outer/net".
  std::string name() const;
};

/// The innermost variable scope that is open, or the root.
CapturedScope current_variable_scope();

/// Sets `Reuse::yes` on the current variable scope until it ends. The root scope never does.
void reuse_variables();

/// Makes or finds the variable `name` under the current variable scope, as the scope's `reuse`
/// says. The shape may be left out when the variable exists.
Variable get_variable(std::string_view name, const Shape& shape = Shape::any(),
                      const GetVariableOptions& options = {},
                      std::source_location caller = std::source_location::current());

/// The sum of the regularization losses under `scope`, or a float32 0. In eager code it is computed
/// afresh, so a tape sees it.
Tensor regularization_loss(std::string_view scope = {});

/// Makes "global_step", an int64 0 that is not trainable, at the root scope. There can be only one.
Variable create_global_step();

/// The global step, which is made if there is none.
Variable get_or_create_global_step();

}  // namespace reel
#pragma GCC visibility pop
