// Saving to a folder of checkpoints: which are kept, and how one is replaced safely.
#include <reel/checkpoint.hpp>

#include <algorithm>

#include "core/fail.hpp"
#include "io/bundle.hpp"
#include "io/checkpoint_names.hpp"
#include "io/file.hpp"
#include "io/limits.hpp"

namespace reel {
namespace {

using namespace detail;
namespace fs = std::filesystem;

// The save itself has succeeded or failed by now, so trouble here is only worth a warning.
template <class Unwanted>
void remove_checkpoints(const fs::path& folder, const Unwanted& unwanted) {
  try {
    for (const std::string& file : names_in(folder)) {
      const std::string name = prefix_of_file(file);
      if (!name.empty() && unwanted(name)) remove_file(folder / file);
    }
  } catch (const std::exception& error) {
    warn(fmt::format("old checkpoint files remain: {}", error.what()));
  }
}

// Makes the checkpoint `name` from its staged files, which the listing names meanwhile.
void copy_into_place(const fs::path& folder, const std::string& name) {
  const fs::path staged = folder / (name + staging_ending);
  remove_file(index_path(folder / name));
  duplicate_file(data_path(staged), data_path(folder / name));
  duplicate_file(index_path(staged), index_path(folder / name));
}

// Gives the staged files their real names. At every point, the listing names a whole checkpoint.
void move_into_place(const fs::path& folder, const std::string& name, Listing& listing) {
  const fs::path staged = folder / (name + staging_ending);
  if (!path_exists(index_path(folder / name))) {
    rename_file(data_path(staged), data_path(folder / name));
    rename_file(index_path(staged), index_path(folder / name));
    return sync_folder_of(staged);
  }
  // Two files cannot change at once, so the staged pair stands in.
  sync_folder_of(staged);
  listing.latest = staged.filename();
  listing.write();
  copy_into_place(folder, name);
}

// The folder's listing, after finishing what an interrupted save left half done.
Listing settled_listing(const fs::path& folder, std::string_view state_file) {
  Listing listing(folder, state_file);
  try {
    listing.read();
  } catch (const DataLoss& error) {
    warn(fmt::format("starting a new list of checkpoints: {}", error.what()));
  }
  const std::string pending = unstaged(listing.latest);
  if (!pending.empty() && path_exists(index_path(folder / listing.latest))) {
    copy_into_place(folder, pending);
    listing.latest = pending;
    listing.write();
  }
  return listing;
}

// Whether the checkpoint came long enough after the last that was kept for good to be the next.
bool keeps_for_good(const fs::path& prefix, Listing& listing, const Retention& retention) {
  if (!retention.keep_every) return false;
  std::error_code error;
  const auto written =
      std::chrono::file_clock::to_sys(fs::last_write_time(index_path(prefix), error));
  const double time = std::chrono::duration<double>(written.time_since_epoch()).count();
  if (listing.last_kept_for_good == 0) listing.last_kept_for_good = time;
  if (error ||
      time - listing.last_kept_for_good < static_cast<double>(retention.keep_every->count())) {
    return false;
  }
  listing.last_kept_for_good = time;
  return true;
}

// Takes the oldest steps of `base` off the list, and returns those whose files are to go.
std::vector<std::string> retire(const fs::path& folder, Listing& listing, const std::string& base,
                                const Retention& retention) {
  const auto is_ours = [&](const std::string& name) { return is_step_of(name, base); };
  auto excess = retention.max_to_keep == 0
                    ? 0
                    : std::ranges::count_if(listing.names, is_ours) - retention.max_to_keep;
  std::vector<std::string> retired;
  for (const std::string& name : std::exchange(listing.names, {})) {
    if (!is_ours(name) || excess-- <= 0) {
      listing.names.push_back(name);
    } else if (!keeps_for_good(folder / name, listing, retention)) {
      retired.push_back(name);
    }
  }
  return retired;
}

void check_save(const fs::path& prefix, const NamedTensors& tensors,
                const CheckpointOptions& options) {
  const auto is_plain = [](const std::string& name) {
    return !name.empty() && name != "." && name != ".." &&
           name.find_first_of("/\\") == std::string::npos;
  };
  if (!is_plain(prefix.filename()) || prefix.extension() == staging_ending) {
    fail("save: \"{}\" must end in a name for the checkpoint, such as \"model\"", prefix.string());
  }
  if (!is_plain(options.retention.state_file)) {
    fail("save: the state file needs a name with no folder, not \"{}\"",
         options.retention.state_file);
  }
  if (options.retention.max_to_keep < 0 || options.step.value_or(0) < 0) {
    fail("save: the step and max_to_keep cannot be negative");
  }
  require_storable(tensors);
}

}  // namespace

void detail::require_storable(const NamedTensors& tensors) {
  for (const auto& [key, tensor] : tensors) {
    if (key.empty() || key.size() > most_key_bytes || key.find('\0') != std::string::npos) {
      fail("save: a key cannot be empty, hold a zero byte, or be longer than {} bytes",
           most_key_bytes);
    }
    if (!tensor.has_value()) fail<FailedPrecondition>("save: \"{}\" has no value", key);
    if (tensor.dtype() == DType::variant || tensor.rank() > most_axes) {
      fail("save: files cannot hold \"{}\", which is {}", key, describe(tensor));
    }
  }
}

fs::path save_checkpoint(const fs::path& prefix, const NamedTensors& tensors,
                         const CheckpointOptions& options) {
  check_save(prefix, tensors, options);
  const fs::path folder = prefix.parent_path();
  const std::string base = prefix.filename();
  const std::string name = options.step ? fmt::format("{}-{}", base, *options.step) : base;
  make_folders(folder);
  const File locked_folder = File::open(folder.empty() ? "." : folder);
  locked_folder.lock();
  Listing listing = settled_listing(folder, options.retention.state_file);

  const std::string staged = name + staging_ending;
  try {
    write_bundle(folder / staged, tensors);
    if (!options.meta_graph.empty()) replace_file(folder / (name + ".meta"), options.meta_graph);
  } catch (...) {
    remove_checkpoints(folder, [&](const std::string& found) { return found == staged; });
    throw;
  }
  move_into_place(folder, name, listing);

  std::erase_if(listing.names, [&](const std::string& listed) {
    return listed == name || !checkpoint_exists(folder / listed);
  });
  listing.names.push_back(name);
  listing.latest = name;
  const std::vector<std::string> retired = retire(folder, listing, base, options.retention);
  listing.write();
  remove_checkpoints(folder, [&](const std::string& found) {
    return std::ranges::count(retired, found) != 0 || is_step_of(unstaged(found), base);
  });
  return folder / name;
}

}  // namespace reel
