// The names of checkpoints and their files, and the state file that lists them.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace reel::detail {

// A save is written under this ending first.
inline constexpr char staging_ending[] = ".staged";

// What a staged checkpoint is to be called; empty for any other.
std::string unstaged(std::string_view name);

// Whether `name` is `base`, with or without a step.
bool is_step_of(std::string_view name, const std::string& base);

// The prefix of the V2 checkpoint that `file` belongs to; empty if it is not such a file.
std::string prefix_of_file(const std::string& file);

// `name` without the "-00001-of-00004" or "-?????-of-00004" of a V1 shard.
std::string without_shard(const std::string& name);

// The files of the V1 checkpoint that `path` names, whether or not all exist; none if it names
// none.
std::vector<std::filesystem::path> legacy_shards(const std::filesystem::path& path);

// The names in a folder; none if it cannot be listed.
std::vector<std::string> names_in(const std::filesystem::path& folder);

// A state file. Only the last part of each path counts, so that a folder can be moved, and a copy
// never reaches into its original.
class Listing {
 public:
  Listing(const std::filesystem::path& folder, std::string_view state_file)
      : path_(folder / state_file) {}

  // Leaves it empty if there is no such file.
  Listing& read();
  void write() const;

  std::string latest;
  std::vector<std::string> names;  // oldest first
  double last_kept_for_good = 0;   // in seconds since 1970

 private:
  std::filesystem::path path_;
};

}  // namespace reel::detail
