#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <reel/session.hpp>
#include <reel/variable.hpp>

#pragma GCC visibility push(default)
namespace reel {

/// Options of a Saver.
struct SaverOptions {
  /// By default, the global variables that the current graph or store has now, and any that this
  /// thread constructed outside a Store.
  std::optional<std::vector<Variable>> variables{};
  /// How many checkpoints of one prefix stay, counting those of earlier runs; 0 keeps all.
  int max_to_keep = 5;
};

/// Saves variables to TensorFlow's checkpoints and restores them, by name. Give it a session for a
/// graph's variables; eager ones hold their own values. Saves are atomic, as with
/// `save_checkpoint`.
class Saver {
 public:
  /// Throws if there are no variables, or two have one name.
  explicit Saver(const SaverOptions& options = {});

  /// Writes the values that the variables have in `session`, and returns the checkpoint's prefix:
  /// `prefix`, with "-STEP" if a step is given.
  std::filesystem::path save(const Session& session, const std::filesystem::path& prefix,
                             std::optional<std::int64_t> step = {}) const;
  /// The same for eager variables.
  std::filesystem::path save(const std::filesystem::path& prefix,
                             std::optional<std::int64_t> step = {}) const;

  /// Sets the variables in `session`, which need no initializer first. `path` is a prefix, one of a
  /// checkpoint's files, or a folder, for its latest. Other keys in the checkpoint are ignored. If
  /// anything is missing, mismatched or damaged, the error lists it and no variable changes.
  void restore(const Session& session, const std::filesystem::path& path) const;
  /// The same for eager variables.
  void restore(const std::filesystem::path& path) const;

 private:
  std::map<std::string, Variable> variables_;
  int max_to_keep_;
};

}  // namespace reel
#pragma GCC visibility pop
