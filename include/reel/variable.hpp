#pragma once

#include <concepts>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <reel/arguments.hpp>
#include <reel/gathering.hpp>
#include <reel/operation.hpp>
#include <reel/tensor.hpp>

#pragma GCC visibility push(default)
namespace reel {

/// Moves a value to the nearest that is allowed. Optimizers apply it after each step; `assign` does
/// not.
using Constraint = std::function<Tensor(const Tensor&)>;

/// Options of a directly constructed Variable.
struct VariableOptions {
  std::string name = "Variable";  ///< Placed under the current name scope.
  bool trainable = true;          ///< Whether tapes watch it and optimizers step it.
  /// The collections that it joins in place of `keys::global_variables`.
  std::optional<std::vector<std::string>> collections{};
  /// If false, it has the shape of whatever was last assigned, and its own `shape()` is unknown.
  bool fixed_shape = true;
  /// What optimizers keep it to.
  Constraint constraint{};
};

/// The one thing in reel that changes: a named tensor of fixed type and shape. Copies of a Variable
/// are the same variable. Each use as a tensor reads a snapshot, which later updates leave alone,
/// and each update is atomic.
///
/// A variable made while a Graph is the default has a value in each Session, once its initializer
/// has run there. Any other holds its own value from the start.
class Variable {
 public:
  /// An undefined variable, to be assigned a real one.
  Variable() = default;
  /// A new variable. Integer and bool variables are never trainable.
  explicit Variable(const Tensor& initial_value, const VariableOptions& options = {});

  /// Something to use in a variable's place, whose every read is `read()`. It has no state of its
  /// own, so it cannot be assigned, stepped or saved. `read` is also called now, for the type and
  /// shape.
  static Variable computed(std::function<Tensor()> read, std::string_view name = "computed");

  /// False for a default-constructed variable, on which every other member throws.
  bool defined() const { return handle_.defined(); }
  /// Whether the two are handles on one variable. (`==` compares their elements.)
  bool is(const Variable& other) const;
  /// The full name, such as "net/w:0".
  std::string name() const;
  /// The type of the elements.
  DType dtype() const;
  /// The extents.
  Shape shape() const;
  /// Whether tapes watch it and optimizers step it.
  bool trainable() const;
  /// The operation that gives it its initial value in a session; empty outside a graph.
  Operation initializer() const;

  /// The variables that hold a partitioned one; for any other, just itself.
  std::vector<Variable> parts() const;

  /// Whether it has a value, as a bool scalar.
  Tensor is_initialized() const;
  /// The present value.
  Tensor read() const;
  /// The present value, so that a variable serves wherever a tensor does.
  operator Tensor() const { return read(); }

  /// Replaces the value with one of the same type and shape, and returns it.
  Tensor assign(Operand value) const;
  /// Replaces the part at `indices` in place, as `with_slice` would, and returns the new value.
  Tensor assign(const std::vector<Index>& indices, Operand value) const;
  /// Adds a value of the same type and shape, and returns the sum.
  Tensor assign_add(Operand value) const;
  /// Subtracts a value of the same type and shape, and returns the difference.
  Tensor assign_sub(Operand value) const;
  /// Changes the rows at `indices` in place, as `reel::scatter` would, and returns the new value.
  Tensor scatter(const Tensor& indices, const Tensor& updates,
                 Combine combine = Combine::replace) const;

 private:
  friend struct detail::Access;

  Tensor handle_;
};

namespace detail {
Tensor gather_from(const Variable& table, const Tensor& indices, int axis);
}

/// `gather` on a variable. The rows of one that is partitioned, or under `nn::float32_weights`,
/// cost no more than those of a plain one, and their gradient is as sparse.
template <std::same_as<Variable> Table>
Tensor gather(const Table& table, const Tensor& indices, int axis = 0) {
  return detail::gather_from(table, indices, axis);
}

/// One operation that initializes `variables`. Running it again resets them.
Operation variables_initializer(const std::vector<Variable>& variables,
                                std::string_view name = "init");

/// The initializer of the global variables that exist now.
Operation global_variables_initializer();

/// The initializer of the local variables that exist now.
Operation local_variables_initializer();

}  // namespace reel
#pragma GCC visibility pop
