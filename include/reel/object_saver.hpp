#pragma once

#include <filesystem>
#include <memory>

#include <reel/checkpoint.hpp>
#include <reel/session.hpp>
#include <reel/trackable.hpp>

#pragma GCC visibility push(default)
namespace reel {

namespace detail {
class ObjectRestore;
class SavingRun;
}  // namespace detail

/// How far a restore by an ObjectSaver has come. It goes on as objects track more.
class RestoreStatus {
 public:
  /// Throws FailedPrecondition, listing them, if some tracked variables found no saved value.
  void require_objects_matched() const;

  /// The same, and also if some saved values have found no variable.
  void require_consumed() const;

 private:
  friend struct detail::Access;
  RestoreStatus(std::shared_ptr<detail::ObjectRestore> restore,
                std::shared_ptr<detail::TrackedObject> root)
      : restore_(std::move(restore)), root_(std::move(root)) {}

  std::shared_ptr<detail::ObjectRestore> restore_;
  std::shared_ptr<detail::TrackedObject> root_;
};

/// The root of an object-based checkpoint, as `tf.train.Checkpoint` writes it. A variable is saved
/// by the shortest path of names that leads to it from here, whatever it is called itself.
///
///     ObjectSaver saver;
///     saver.track("model", net);
///     saver.track("optimizer", adam);
///     saver.save("run/c");   // run/c-1
class ObjectSaver : public Trackable {
 public:
  /// It starts with one variable, "save_counter".
  explicit ObjectSaver(Retention retention = {});

  /// Counts a save, writes the values that the variables have in `session` under `prefix` and that
  /// count, and returns the checkpoint's prefix. Values that still wait from a restore of the same
  /// prefix's checkpoints go in too.
  std::filesystem::path save(const Session& session, const std::filesystem::path& prefix) const;
  /// The same for eager variables.
  std::filesystem::path save(const std::filesystem::path& prefix) const;

  /// Sets each variable in `session` that has a saved value: now, or when it is tracked later. If a
  /// value has another type or shape, or is damaged, it throws and no variable changes.
  RestoreStatus restore(const Session& session, const std::filesystem::path& path) const;
  /// The same for eager variables.
  RestoreStatus restore(const std::filesystem::path& path) const;

 private:
  std::filesystem::path save_from(const Session* session,
                                  const std::filesystem::path& prefix) const;

  Retention retention_;
  std::shared_ptr<detail::SavingRun> run_;
  Variable counter_;
};

}  // namespace reel
#pragma GCC visibility pop
