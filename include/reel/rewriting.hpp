#pragma once

#include <optional>
#include <string>
#include <vector>

#include <reel/graph.hpp>
#include <reel/session.hpp>

#pragma GCC visibility push(default)
namespace reel {

// Making graphs from graphs. A replacement has the type of what it replaces, and a shape that fits.
// If a tensor replaces a variable, the variable's updates are left out. A call that throws
// adds nothing to any graph.

/// Something of a graph, and what to use in its place.
struct Swap {
  Fetch original;     ///< A tensor, a variable, or a tensor's name.
  Fetch replacement;  ///< A tensor, which may be host data, or a variable.
};

/// Options of `copy_with_swaps`.
struct CopyOptions {
  std::string prefix = "copied";  ///< The name scope of the copies; it is numbered if it is taken.
};

/// Copies `targets` and what they depend on within their graph, with the swaps made. Variables and
/// placeholders are shared, random ops draw anew, and copied tensors join their originals'
/// collections.
std::vector<Tensor> copy_with_swaps(const std::vector<Tensor>& targets,
                                    const std::vector<Swap>& swaps = {},
                                    const CopyOptions& options = {});

/// Options of `import_graph`.
struct ImportOptions {
  std::string prefix = "import";  ///< Numbered if it is taken. If empty, names stay as they are.
  std::vector<Swap> inputs{};     ///< From the imported graph to the default one.
  bool clear_devices = false;     ///< Forget where nodes were to run.
};

/// Adds all of `source` to the default graph, with its collections and with new variables, which
/// have its initializers. Gives the prefix of the new names, such as "import_1/".
std::string import_graph(const Graph& source, const ImportOptions& options = {});

/// Options of `freeze`.
struct FreezeOptions {
  /// The variables to make constant; by default, all. The others get their present values as
  /// initial ones.
  std::optional<std::vector<Variable>> variables{};
  /// Inputs to make constant too, such as a training flag. Branches that they rule out are dropped.
  Feeds fixed{};
};

/// A new graph of only what `outputs` need, under the same names, in which variables are constants
/// with the values that they have in `session`.
Graph freeze(const Session& session, const std::vector<Fetch>& outputs,
             const FreezeOptions& options = {});

}  // namespace reel
#pragma GCC visibility pop
