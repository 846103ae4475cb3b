#pragma once

#include <chrono>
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
class TensorSource;
}

// A checkpoint is TensorFlow's V2 pair of files, PREFIX.index and PREFIX.data-00000-of-00001. A
// text file in the same folder, the state file, lists the checkpoints there and names the latest.

/// Which checkpoints a save leaves in its folder.
struct Retention {
  /// How many steps of one prefix stay, counting those from before a restart; 0 keeps all. A step
  /// below a listed one starts a new run, and the earlier run's checkpoints then all stay.
  int max_to_keep = 5;
  /// Of those that would go, one stays for good for each such stretch of time.
  std::optional<std::chrono::seconds> keep_every{};
  /// The name of the state file. Give each series in a folder its own, to find the latest of each.
  /// What another state file lists is not pruned.
  std::string state_file = "checkpoint";
};

/// Options of `save_checkpoint`.
struct CheckpointOptions {
  std::optional<std::int64_t> step{};  ///< Appended to the prefix, as in "model-100".
  Retention retention{};               ///< Which earlier ones stay.
  std::string meta_graph{};            ///< The bytes of PREFIX.meta, if there is to be one.
};

/// Writes named tensors as a checkpoint, makes it the folder's latest, and returns its prefix. The
/// folder is made if need be. If the process dies or the disk fills at any point, the folder still
/// restores a whole checkpoint, the old or the new. Saves to one folder take turns.
///
/// A prefix that ends in ".safetensors", ".npz" or ".npy" gives one file of that format, such as
/// "model-100.npz". With no step, such a file is not listed and does not become the latest. The
/// ending of another format, such as ".h5", is refused.
std::filesystem::path save_checkpoint(const std::filesystem::path& prefix,
                                      const std::map<std::string, Tensor>& tensors,
                                      const CheckpointOptions& options = {});

/// The prefix of the latest checkpoint in `folder`, even if the folder was moved or copied; nothing
/// if its state file names none that exists.
std::optional<std::filesystem::path> latest_checkpoint(const std::filesystem::path& folder,
                                                       std::string_view state_file = "checkpoint");

/// The prefixes of all that the state file lists and that exist, oldest first.
std::vector<std::filesystem::path> all_checkpoints(const std::filesystem::path& folder,
                                                   std::string_view state_file = "checkpoint");

/// Whether there is a V1 or V2 checkpoint of exactly this prefix.
bool checkpoint_exists(const std::filesystem::path& prefix);

/// The step that a prefix ends in: 100 for "run/model-100".
std::optional<std::int64_t> checkpoint_step(const std::filesystem::path& prefix);

/// Reads named tensors from a V1 or V2 checkpoint, or .npy, .npz or .safetensors files. 8-bit
/// floating-point tensors read as float32. Damage is reported as DataLoss, and a format that reel
/// does not read as Unimplemented. Any thread may use it.
class CheckpointReader {
 public:
  /// `path` is a file, a checkpoint's prefix, the JSON index of sharded safetensors, a SavedModel,
  /// or a folder: for its latest checkpoint, its only one, or else a model's weights.
  explicit CheckpointReader(const std::filesystem::path& path);

  /// The checkpoint or file that was opened.
  const std::filesystem::path& prefix() const;

  /// All keys, sorted. A variable's key is its name without ":0", and a .npy file's is its stem.
  std::vector<std::string> keys() const;

  /// Whether there is such a key.
  bool contains(std::string_view key) const;

  /// The type stored under `key`. One that reel does not have is Unimplemented.
  DType dtype(std::string_view key) const;

  /// The shape stored under `key`.
  Shape shape(std::string_view key) const;

  /// The `__metadata__` of a safetensors file; empty for other formats.
  const std::map<std::string, std::string>& metadata() const;

  /// The value stored under `key`, checked against its checksum. Partitions form one tensor.
  Tensor read(std::string_view key) const;

 private:
  friend struct detail::Access;
  std::shared_ptr<const detail::TensorSource> state_;
};

/// All that a CheckpointReader finds at `path`. A tensor of a type that reel does not have is left
/// out, with a warning, unless there is no other.
std::map<std::string, Tensor> load_tensors(const std::filesystem::path& path);

/// Writes a .npy file of one tensor, a .npz or a .safetensors file, by the ending of `path`, or
/// else a checkpoint of that prefix, which does not become the latest. The ending of another
/// format, such as ".h5", is refused. The file appears whole or not at all, with the permissions
/// and metadata of the one that it replaces. Only checkpoints hold strings, and safetensors gets no
/// complex numbers; those are left out with a warning. NumPy's formats widen bfloat16 to float32.
void save_tensors(const std::filesystem::path& path, const std::map<std::string, Tensor>& tensors);

/// Writes all that a CheckpointReader finds at `from` as `save_tensors` does. Between safetensors
/// files the metadata and the bytes of every tensor stay, whatever its type. Otherwise what `to`
/// cannot get is left out with a warning, or refused if `to` is the source itself.
void convert_tensors(const std::filesystem::path& from, const std::filesystem::path& to);

}  // namespace reel
#pragma GCC visibility pop
