// The names of checkpoints and their files, and the state file that lists them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace reel::detail {

// The format that the ending names, in any case: ".npy", ".npz", ".safetensors", or else "".
std::string array_format(const std::filesystem::path& path);

// The checkpoints of one prefix: "model-100" for "model", and "model-100.npz" for "model.npz".
class Series {
 public:
  explicit Series(const std::filesystem::path& name);

  // Whether each is one file of arrays.
  bool is_of_files() const { return !ending_.empty(); }
  std::string name_at(std::optional<std::int64_t> step) const;
  // Nothing unless `name` is of this series, and has a step.
  std::optional<std::int64_t> step_of(const std::string& name) const;
  Series with_suffix(const std::string& suffix) const { return Series(stem_ + suffix + ending_); }

 private:
  std::string stem_;
  std::string ending_;
};

// Whether a save to `prefix` goes on with the series that `checkpoint` is of, in its folder.
bool continues_series(const std::filesystem::path& prefix, const std::filesystem::path& checkpoint);

// The prefix that stands in for a checkpoint while its files are replaced.
std::filesystem::path staged_prefix(const std::filesystem::path& prefix);

// Whether only the stand-in is whole.
bool is_being_replaced(const std::filesystem::path& prefix);

// What a staged checkpoint is to be called; empty for any other.
std::string unstaged(std::string_view name);

// The prefix of the V2 checkpoint that `file` belongs to; empty if it is not such a file.
std::string prefix_of_file(const std::string& file);

// `name` without the "-00001-of-00004" or "-?????-of-00004" of a V1 shard.
std::string without_shard(const std::string& name);

// The files of the V1 checkpoint that `path` names, whether or not all exist; none if it names
// none.
std::vector<std::filesystem::path> legacy_shards(const std::filesystem::path& path);

// The files of the V2 checkpoint `prefix` that exist, with its index last.
std::vector<std::filesystem::path> files_of_checkpoint(const std::filesystem::path& prefix);

// When it was written, in seconds since 1970; 0 if it does not exist.
double time_of_checkpoint(const std::filesystem::path& prefix);

// A state file. Only the last part of each path counts, so that a folder can be moved, and a copy
// never reaches into its original.
class Listing {
 public:
  struct Entry {
    std::string name;
    double time = 0;       // in seconds since 1970; 0 if the file does not tell
    bool is_kept = false;  // never pruned: it is an earlier run's, or was saved with no step
  };

  Listing(const std::filesystem::path& folder, std::string_view state_file)
      : path_(folder / state_file) {}

  // Leaves it empty if there is no such file.
  Listing& read();
  void write() const;

  std::string latest;
  std::vector<Entry> entries;     // oldest first
  double last_kept_for_good = 0;  // in seconds since 1970

 private:
  std::filesystem::path path_;
};

// The names that the folder's state files list, other than `state_file`.
std::set<std::string> listed_by_others(const std::filesystem::path& folder,
                                       std::string_view state_file);

}  // namespace reel::detail
