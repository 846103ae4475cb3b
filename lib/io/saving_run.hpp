// Telling a run's own checkpoints from those of an earlier run.
#pragma once

#include <memory>
#include <mutex>
#include <set>

#include <reel/checkpoint.hpp>

#include "base/fork.hpp"
#include "io/tensor_source.hpp"

namespace reel::detail {

// The checkpoints that one saver has written, and the last that it restored. Any thread may use it.
class SavingRun {
 public:
  // Runs with one `family` may replace each other's checkpoints, as savers of one store do.
  explicit SavingRun(std::weak_ptr<const void> family = {}) : family_(std::move(family)) {}

  // As `save_checkpoint`.
  std::filesystem::path save(const std::filesystem::path& prefix, const NamedTensors& tensors,
                             const CheckpointOptions& options);

  void note_restored(const std::filesystem::path& prefix);

 private:
  std::weak_ptr<const void> family_;
  Mutex mutex_;
  // These paths are canonical.
  std::set<std::filesystem::path> written_;
  std::filesystem::path restored_;
};

// Writes a checkpoint that no state file is told of.
void save_unlisted(const std::filesystem::path& prefix, const NamedTensors& tensors);

}  // namespace reel::detail
