// From the paths that users type to the reader or writer of their format.
#include <reel/checkpoint.hpp>

#include <fmt/ranges.h>

#include <set>

#include <reel/math.hpp>

#include "core/ascii.hpp"
#include "core/element.hpp"
#include "core/fail.hpp"
#include "core/recorder.hpp"
#include "io/bundle.hpp"
#include "io/checkpoint_names.hpp"
#include "io/table.hpp"
#include "io/tensor_value.hpp"

namespace reel {
namespace {

using namespace detail;
namespace fs = std::filesystem;
using OpenedSource = std::shared_ptr<const TensorSource>;

bool is_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

// The format that the ending names, in any case, else an empty string.
std::string array_format(const fs::path& path) {
  const std::string ending = lower_case(path.extension().string());
  return ending == ".npy" || ending == ".npz" || ending == ".safetensors" ? ending : "";
}

// What the file starts with counts for more than its name. Null if neither tells of arrays.
OpenedSource open_arrays(const fs::path& path) {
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

std::set<std::string> checkpoints_in(const fs::path& folder) {
  std::set<std::string> found;
  for (const std::string& name : names_in(folder)) {
    if (name.ends_with(".index")) {
      if (unstaged(prefix_of_file(name)).empty()) found.insert(prefix_of_file(name));
    } else if (prefix_of_file(name).empty() && is_file(folder / name) &&
               is_table(File::open(folder / name))) {
      found.insert(without_shard(name));
    }
  }
  return found;
}

fs::path checkpoint_of_folder(const fs::path& folder) {
  if (auto latest = latest_checkpoint(folder)) return *std::move(latest);
  if (const fs::path saved = folder / "variables/variables"; path_exists(index_path(saved))) {
    return saved;
  }
  const std::set<std::string> found = checkpoints_in(folder);
  if (found.empty()) fail<NotFound>("there is no checkpoint in {}", folder.string());
  if (found.size() > 1) {
    fail(
        "{} has several checkpoints, and no file \"checkpoint\" that names one of them; choose "
        "among {}",
        folder.string(), fmt::join(found, ", "));
  }
  return folder / *found.begin();
}

OpenedSource open_checkpoint(const fs::path& prefix) {
  if (path_exists(index_path(prefix))) return open_bundle(prefix);
  if (const std::vector<fs::path> shards = legacy_shards(prefix); !shards.empty()) {
    return open_legacy(prefix, shards);
  }
  // A save over this prefix was interrupted.
  if (const fs::path staged = prefix.string() + staging_ending;
      path_exists(index_path(staged)) && path_exists(data_path(prefix))) {
    return open_bundle(staged);
  }
  fail<NotFound>("there is no checkpoint at {}: {} does not exist", prefix.string(),
                 index_path(prefix).string());
}

OpenedSource open_source(const fs::path& path) {
  std::error_code error;
  if (path_exists(index_path(path))) return open_bundle(path);
  if (fs::is_directory(path, error)) return open_checkpoint(checkpoint_of_folder(path));
  if (path.filename() == "checkpoint" && is_file(path) && !is_table(File::open(path))) {
    return open_checkpoint(checkpoint_of_folder(path.parent_path()));
  }
  if (const std::string prefix = prefix_of_file(path); !prefix.empty()) {
    return open_checkpoint(prefix);
  }
  if (is_file(path) || !array_format(path).empty()) {
    if (OpenedSource arrays = open_arrays(path)) return arrays;
  }
  // A prefix is not a file, so a link to one leads nowhere.
  const fs::path target = path_exists(path) ? path : fs::read_symlink(path, error);
  return open_checkpoint(path_exists(path) || error ? path : path.parent_path() / target);
}

const TensorSource::Listed& listed_in(const TensorSource& source, std::string_view key) {
  const auto found = source.contents().find(key);
  if (found == source.contents().end()) {
    fail<NotFound>("{} has no key \"{}\"", source.path().string(), key);
  }
  return found->second;
}

NamedTensors held_by(const fs::path& path, const NamedTensors& tensors) {
  const Unobserved unobserved;
  NamedTensors held;
  for (const auto& [key, x] : tensors) {
    if (x.dtype() == DType::string ||
        (is_complex(x.dtype()) && array_format(path) == ".safetensors")) {
      warn(fmt::format("\"{}\" is left out of {}, which cannot hold {} tensors", key, path.string(),
                       x.dtype()));
    } else {
      held.emplace(key, x.dtype() == bfloat16 && array_format(path) != ".safetensors"
                            ? cast(x, float32)
                            : x);
    }
  }
  return held;
}

}  // namespace

CheckpointReader::CheckpointReader(const fs::path& path) : state_(open_source(path)) {}

const fs::path& CheckpointReader::prefix() const { return state_->path(); }

std::vector<std::string> CheckpointReader::keys() const {
  std::vector<std::string> all;
  all.reserve(state_->contents().size());
  for (const auto& [key, listed] : state_->contents()) all.push_back(key);
  return all;
}

bool CheckpointReader::contains(std::string_view key) const {
  return state_->contents().contains(key);
}

DType CheckpointReader::dtype(std::string_view key) const {
  const std::optional<DType> dtype = dtype_for(listed_in(*state_, key).type_code);
  if (!dtype || dtype == DType::variant) {
    fail<Unimplemented>("\"{}\" in {} has a type that reel cannot hold", key, prefix().string());
  }
  return *dtype;
}

Shape CheckpointReader::shape(std::string_view key) const { return listed_in(*state_, key).shape; }

Tensor CheckpointReader::read(std::string_view key) const {
  const Spec spec{dtype(key), shape(key)};
  return reading(prefix(), [&] {
    try {
      stored_bytes(spec);
      return state_->read(std::string(key), spec);
    } catch (Error& error) {
      if (std::string_view(error.what()).find(fmt::format("\"{}\"", key)) ==
          std::string_view::npos) {
        error.surround("", fmt::format(" (in \"{}\")", key));
      }
      throw;
    }
  });
}

NamedTensors load_tensors(const fs::path& path) {
  const CheckpointReader reader(path);
  NamedTensors tensors;
  for (const std::string& key : reader.keys()) {
    try {
      tensors.emplace(key, reader.read(key));
    } catch (const Unimplemented& error) {
      warn(fmt::format("{}, and is left out", error.what()));
    }
  }
  return tensors;
}

void save_tensors(const fs::path& path, const NamedTensors& tensors) {
  const std::string format = array_format(path);
  if (format.empty()) {
    save_checkpoint(path, tensors, {.retention = {.max_to_keep = 0}});
    return;
  }
  require_storable(tensors);
  const NamedTensors held = held_by(path, tensors);
  if (format == ".npy" && held.size() != 1) {
    fail("{} can hold one tensor, not {}; write a .npz file", path.string(), held.size());
  }
  through_temporary(path, [&](const fs::path& temporary) {
    if (format == ".npy") return write_npy(temporary, held.begin()->second);
    (format == ".npz" ? write_npz : write_safetensors)(temporary, held);
  });
}

}  // namespace reel
