#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <reel/checkpoint.hpp>
#include <reel/session.hpp>
#include <reel/variable.hpp>

#pragma GCC visibility push(default)
namespace reel {

namespace detail {
struct SaverHistory;
struct SaverScope;
}  // namespace detail

/// Options of a Saver.
struct SaverOptions {
  /// Saved under their own names. Unless `renamed` has any, the default is everything: the global
  /// variables of the current graph or store, or those that this thread constructs outside a Store,
  /// whenever they are made.
  std::optional<std::vector<Variable>> variables{};
  /// Variables that are saved under other keys.
  std::map<std::string, Variable> renamed{};
  int max_to_keep = 5;                               ///< See Retention.
  std::optional<std::chrono::seconds> keep_every{};  ///< See Retention.
  std::string state_file = "checkpoint";             ///< See Retention.
  /// Whether the random generators of the current graph or store are saved and restored too.
  bool with_random_state = false;
  /// Whether saving from a session also exports its graph, as PREFIX.meta.
  bool with_graph = false;
};

/// What `Saver::restore_matching` did. Each list holds keys, sorted.
struct RestoreReport {
  std::vector<std::string> restored;    ///< Set from the checkpoint.
  std::vector<std::string> missing;     ///< Not in the checkpoint.
  std::vector<std::string> mismatched;  ///< There with another type or shape.
  std::vector<std::string> unused;      ///< Only in the checkpoint.
};

/// Saves variables to TensorFlow's checkpoints and restores them, by name. Give it a session for a
/// graph's variables; eager ones hold their own values. Saves are atomic, as with
/// `save_checkpoint`. After restoring an object-based checkpoint, it saves one.
class Saver {
 public:
  /// Throws if its list is empty, if two variables have one key, or if one has two.
  explicit Saver(const SaverOptions& options = {});

  /// Writes the values that the variables have in `session`, and returns the checkpoint's prefix:
  /// `prefix`, with "-STEP" if a step is given. An ending such as ".safetensors" picks the format,
  /// as in `save_checkpoint`.
  std::filesystem::path save(const Session& session, const std::filesystem::path& prefix,
                             std::optional<std::int64_t> step = {}) const;
  /// The same for eager variables.
  std::filesystem::path save(const std::filesystem::path& prefix,
                             std::optional<std::int64_t> step = {}) const;

  /// Sets the variables in `session`, which need no initializer first. `path` is anything that a
  /// CheckpointReader opens. If anything is missing, mismatched or damaged, the error lists it and
  /// no variable changes. 16-bit values widen into float32 variables.
  ///
  /// A saver of everything requires only the variables that it was made with, if there were any,
  /// and sets the others that it finds. Each other key goes to the first variable that is made
  /// under its name afterwards, such as an optimizer's slot. A saver with a list ignores them.
  void restore(const Session& session, const std::filesystem::path& path) const;
  /// The same for eager variables.
  void restore(const std::filesystem::path& path) const;

  /// As `restore`, but what is missing or mismatched is only skipped.
  RestoreReport restore_matching(const Session& session, const std::filesystem::path& path) const;
  /// The same for eager variables.
  RestoreReport restore_matching(const std::filesystem::path& path) const;

  /// The variables that it has now, by their keys. The parts of a partitioned one are joined.
  std::map<std::string, Variable> variables() const;

  /// Which checkpoints its saves leave.
  const Retention& retention() const { return retention_; }

 private:
  std::filesystem::path save_from(const Session* session, const std::filesystem::path& prefix,
                                  std::optional<std::int64_t> step) const;
  RestoreReport restore_into(const Session* session, const std::filesystem::path& path,
                             bool skips) const;
  std::map<std::string, Tensor> generators() const;

  // These two are as they were when it was made.
  std::map<std::string, Variable> variables_;
  std::map<std::string, Tensor> generators_;
  std::shared_ptr<const detail::SaverScope> scope_;  // null if it has a list
  Retention retention_;
  bool with_graph_;
  std::shared_ptr<detail::SaverHistory> history_;
};

/// Makes variables of the current graph or store start from a checkpoint's values. Each entry of
/// `names` maps a key to a variable's name, or a scope of keys such as "net/" to a scope of
/// variables, with "/" for the root. In a graph it changes the initializers, and nothing is loaded
/// until they run; eager variables are set now. If a key is missing or mismatched, nothing changes.
/// Called before there is any trainable variable, it does this for each weight as it is made.
void init_from_checkpoint(const std::filesystem::path& path,
                          const std::map<std::string, std::string>& names);

}  // namespace reel
#pragma GCC visibility pop
