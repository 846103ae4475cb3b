#pragma once

#include <vector>

#include <reel/scope.hpp>
#include <reel/variable.hpp>

#pragma GCC visibility push(default)
namespace reel {

/// While it lives, this thread's reads of some variables give other tensors, to which gradients
/// then flow. So a layer can run on weights that were computed, as in meta-learning. Nested scopes
/// add up. What was recorded before it opened still reads the variables. Step them only after it
/// has ended.
///
///     const Variable w = net.variables()[0];
///     const ValueScope doubled({w}, {2 * w});
///     y = net(x);
class ValueScope : public Scope {
 public:
  /// There is a value for each variable, of its type and shape.
  ValueScope(const std::vector<Variable>& variables, const std::vector<Tensor>& values);
};

}  // namespace reel
#pragma GCC visibility pop
