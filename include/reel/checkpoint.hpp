#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <reel/tensor.hpp>

#pragma GCC visibility push(default)
namespace reel {

namespace detail {
class Bundle;
}

// A checkpoint is TensorFlow's V2 pair of files, PREFIX.index and PREFIX.data-00000-of-00001. A
// text file called "checkpoint" in the same folder lists the checkpoints there and names the
// latest.

/// Options of `save_checkpoint`.
struct CheckpointOptions {
  /// Appended to the prefix, as in "model-100".
  std::optional<std::int64_t> step{};
  /// How many checkpoints of this prefix stay, counting those of earlier runs; 0 keeps all.
  int max_to_keep = 5;
};

/// Writes named tensors as a checkpoint, makes it the folder's latest, and returns its prefix. The
/// folder is made if need be. If the process dies or the disk fills at any point, the folder still
/// restores a whole checkpoint, the old or the new. Saves to one folder take turns.
std::filesystem::path save_checkpoint(const std::filesystem::path& prefix,
                                      const std::map<std::string, Tensor>& tensors,
                                      const CheckpointOptions& options = {});

/// The prefix of the latest checkpoint in `folder`, even if the folder was moved or copied; nothing
/// if it has none.
std::optional<std::filesystem::path> latest_checkpoint(const std::filesystem::path& folder);

/// Reads tensors from a checkpoint, with no graph. Damage is reported as DataLoss.
class CheckpointReader {
 public:
  /// `path` is a prefix, one of a checkpoint's files, or a folder, for its latest.
  explicit CheckpointReader(const std::filesystem::path& path);

  /// The checkpoint that was opened.
  const std::filesystem::path& prefix() const;
  /// All keys, sorted. A variable's key is its name without ":0".
  std::vector<std::string> keys() const;
  /// Whether there is such a key.
  bool contains(std::string_view key) const;
  /// The type stored under `key`.
  DType dtype(std::string_view key) const;
  /// The shape stored under `key`.
  Shape shape(std::string_view key) const;
  /// The value stored under `key`, checked against its checksum.
  Tensor read(std::string_view key) const;

 private:
  std::shared_ptr<const detail::Bundle> bundle_;
};

}  // namespace reel
#pragma GCC visibility pop
