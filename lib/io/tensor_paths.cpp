// From the paths that users type to the reader of their format.
#include <fmt/ranges.h>

#include <set>

#include <reel/checkpoint.hpp>

#include "base/ascii.hpp"
#include "base/fail.hpp"
#include "io/bundle.hpp"
#include "io/checkpoint_names.hpp"
#include "io/file_kind.hpp"
#include "io/folder_lock.hpp"
#include "io/table.hpp"

namespace reel::detail {
namespace {

namespace fs = std::filesystem;
using OpenedSource = std::shared_ptr<const TensorSource>;

// What the file starts with counts for more than its name. Null if neither tells of arrays.
OpenedSource open_arrays(const fs::path& path) {
  if (lower_case(path.extension().string()) == ".json") {
    if (OpenedSource shards = reading(path, [&] { return open_shard_index(path); })) return shards;
  }
  refuse_other_kinds(path, Reads::tensors);
  return reading(path, [&]() -> OpenedSource {
    const File file = File::open(path);
    if (is_table(file)) return nullptr;
    const std::string start = file.read(0, std::min<std::uint64_t>(file.size(), 10));
    if (start.starts_with("\x93NUMPY")) return open_npy(path);
    if (start.starts_with("PK\3\4")) return open_npz(path);
    const std::string format = array_format(path);
    if (format == ".safetensors" || start.ends_with(std::string_view("\0\0{\"", 4))) {
      return open_safetensors(path);
    }
    return format == ".npy" ? open_npy(path) : format == ".npz" ? open_npz(path) : nullptr;
  });
}

OpenedSource open_checkpoint(const fs::path& prefix) {
  const bool has_index = path_exists(index_path(prefix));
  if (is_file(prefix) && (!has_index || !array_format(prefix).empty())) {
    if (OpenedSource arrays = open_arrays(prefix)) return arrays;
  }
  if (has_index) return open_bundle(prefix);
  if (is_being_replaced(prefix)) return open_bundle(staged_prefix(prefix));
  if (const std::vector<fs::path> shards = legacy_shards(prefix); !shards.empty()) {
    return open_legacy(prefix, shards);
  }
  if (!array_format(prefix).empty() || prefix.extension() == ".json") File::open(prefix);
  fail<NotFound>("there is no checkpoint at {}: {} does not exist", prefix.string(),
                 index_path(prefix).string());
}

std::set<std::string> checkpoints_in(const fs::path& folder) {
  std::set<std::string> found;
  for (const std::string& name : names_in(folder)) {
    if (name.ends_with(".index")) {
      const std::string prefix = prefix_of_file(name);
      if (unstaged(prefix).empty()) found.insert(prefix);
      if (is_being_replaced(folder / unstaged(prefix))) found.insert(unstaged(prefix));
    } else if (prefix_of_file(name).empty() && is_file(folder / name) &&
               is_table(File::open(folder / name))) {
      found.insert(without_shard(name));
    }
  }
  return found;
}

// The weights in a model's folder, by the names that the Hugging Face hub prefers. A set of shards
// with no index is found once, with "?????" for the number of a shard.
std::set<std::string> weights_in(const fs::path& folder) {
  for (const char* usual : {"model.safetensors", "model.safetensors.index.json"}) {
    if (path_exists(folder / usual)) return {usual};
  }
  const std::vector<std::string> names = names_in(folder);
  std::set<std::string> found;
  for (const std::string_view ending : {".safetensors.index.json", ".safetensors", ".npz"}) {
    for (std::string name : names) {
      if (!name.ends_with(ending) || name.starts_with('.')) continue;
      const std::string stem = fs::path(name).stem();
      if (const std::size_t end = without_shard(stem).size();
          end != stem.size() && ending == ".safetensors") {
        name.replace(end + 1, 5, "?????");
      }
      found.insert(name);
    }
    if (!found.empty()) break;
  }
  return found;
}

OpenedSource open_numbered_shards(const fs::path& folder, const std::string& pattern) {
  const std::size_t number = pattern.rfind("?????");
  const int count = std::stoi(pattern.substr(pattern.rfind('-') + 1));
  const auto shard = [&](int i) {
    return folder / std::string(pattern).replace(number, 5, fmt::format("{:05}", i));
  };
  const int first = path_exists(shard(0)) ? 0 : 1;
  std::vector<fs::path> files;
  for (int i = first; i < first + std::max(count, 1) || path_exists(shard(i)); ++i) {
    files.push_back(shard(i));
  }
  return open_shards(folder, files);
}

// Says what the folder's largest file is, since that would be its weights.
[[noreturn]] void fail_for_folder(const fs::path& folder) {
  std::pair<std::uintmax_t, fs::path> largest;
  for (const std::string& name : names_in(folder)) {
    if (is_file(folder / name)) {
      largest = std::max(largest, std::pair(File::open(folder / name).size(), folder / name));
    }
  }
  std::string found;
  try {
    refuse_other_kinds(largest.second, Reads::anything);
  } catch (const Error& error) {
    found = fmt::format(": {}", error.what());
  }
  fail<NotFound>("there is no checkpoint in {}{}", folder.string(), found);
}

OpenedSource open_folder(const fs::path& folder) {
  const FolderLock steady(folder, Lock::shared);
  if (const auto latest = latest_checkpoint(folder)) return open_checkpoint(*latest);
  if (const fs::path saved = folder / "variables/variables"; path_exists(index_path(saved))) {
    return open_bundle(saved);
  }
  std::set<std::string> found = checkpoints_in(folder);
  if (found.empty()) found = weights_in(folder);
  if (found.empty()) fail_for_folder(folder);
  if (found.size() > 1) {
    fail(
        "{} has several checkpoints, and no file \"checkpoint\" that names one of them; choose "
        "among {}",
        folder.string(), fmt::join(found, ", "));
  }
  const fs::path only = folder / *found.begin();
  return only.extension() == ".safetensors" && without_shard(only.stem()) != only.stem()
             ? open_numbered_shards(folder, only.filename())
             : open_checkpoint(only);
}

bool is_state_file(const fs::path& path) {
  if (path.filename() != "checkpoint" || !is_file(path)) return false;
  return !is_table(File::open(path));
}

}  // namespace

OpenedSource open_source(const fs::path& path) {
  const bool is_prefix = path_exists(index_path(path));
  if (!is_prefix) {
    if (std::error_code ignored; fs::is_directory(path, ignored)) return open_folder(path);
    if (is_state_file(path)) return open_folder(path.parent_path());
    if (is_file(path) && !array_format(path).empty()) return open_checkpoint(path);
  }
  fs::path prefix = is_prefix ? "" : prefix_of_file(path);
  // A prefix is not a file, so a link to one leads nowhere.
  if (prefix.empty()) prefix = is_prefix || path_exists(path) ? path : behind_links(path);
  const FolderLock steady(prefix.parent_path(), Lock::shared);
  return open_checkpoint(prefix);
}

}  // namespace reel::detail
