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
struct CarriedOver;
}

/// Options of a Saver.
struct SaverOptions {
  /// Saved under their own names. Unless `renamed` has any, the default is the global variables
  /// that the current graph or store has now, and any that this thread constructed outside a Store.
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
  /// Throws if there are no variables, if two have one key, or if one has two.
  explicit Saver(const SaverOptions& options = {});

  /// Writes the values that the variables have in `session`, and returns the checkpoint's prefix:
  /// `prefix`, with "-STEP" if a step is given.
  std::filesystem::path save(const Session& session, const std::filesystem::path& prefix,
                             std::optional<std::int64_t> step = {}) const;
  /// The same for eager variables.
  std::filesystem::path save(const std::filesystem::path& prefix,
                             std::optional<std::int64_t> step = {}) const;

  /// Sets the variables in `session`, which need no initializer first. `path` is anything that a
  /// CheckpointReader opens. Other keys there are ignored. If anything is missing, mismatched or
  /// damaged, the error lists it and no variable changes.
  void restore(const Session& session, const std::filesystem::path& path) const;
  /// The same for eager variables.
  void restore(const std::filesystem::path& path) const;

  /// As `restore`, but what is missing or mismatched is only skipped.
  RestoreReport restore_matching(const Session& session, const std::filesystem::path& path) const;
  /// The same for eager variables.
  RestoreReport restore_matching(const std::filesystem::path& path) const;

  /// The variables, by their keys. The parts of a partitioned one are joined.
  const std::map<std::string, Variable>& variables() const { return variables_; }

  /// Which checkpoints its saves leave.
  const Retention& retention() const { return retention_; }

 private:
  std::filesystem::path save_from(const Session* session, const std::filesystem::path& prefix,
                                  std::optional<std::int64_t> step) const;
  RestoreReport restore_into(const Session* session, const std::filesystem::path& path,
                             bool skips) const;

  std::map<std::string, Variable> variables_;
  std::map<std::string, Tensor> generators_;
  Retention retention_;
  bool with_graph_;
  std::shared_ptr<detail::CarriedOver> carried_over_;
};

/// Makes variables of the current graph or store start from a checkpoint's values. Each entry of
/// `names` maps a key to a variable's name, or a scope of keys such as "net/" to a scope of
/// variables, with "/" for the root. In a graph it changes the initializers, and nothing is loaded
/// until they run; eager variables are set now. If a key is missing or mismatched, nothing changes.
void init_from_checkpoint(const std::filesystem::path& path,
                          const std::map<std::string, std::string>& names);

}  // namespace reel
#pragma GCC visibility pop
