// A folder of checkpoints: which is the latest, which are kept, and how one is replaced safely.
#include <reel/checkpoint.hpp>

#include <algorithm>

#include "io/bundle.hpp"
#include "io/reel_checkpoint.pb.h"
#include "io/text_format.hpp"

namespace reel {
namespace {

using namespace detail;
namespace fs = std::filesystem;

// A save is written under this ending first.
constexpr char staging_ending[] = ".staged";

// The file "checkpoint". Only the last part of each path counts, so that a folder can be moved, and
// a copy never reaches into its original.
class Listing {
 public:
  explicit Listing(const fs::path& folder) : path_(folder / "checkpoint") {}

  void read() {
    if (!path_exists(path_)) return;
    schema::CheckpointState state;
    parse_text_file(path_, state);
    const auto last_part = [](const std::string& path) {
      return path.substr(path.find_last_of("/\\") + 1);
    };
    latest = last_part(state.model_checkpoint_path());
    for (const std::string& path : state.all_model_checkpoint_paths()) {
      names.push_back(last_part(path));
    }
  }

  void write() const {
    schema::CheckpointState state;
    state.set_model_checkpoint_path(latest);
    for (const std::string& name : names) state.add_all_model_checkpoint_paths(name);
    std::string text;
    if (!google::protobuf::TextFormat::PrintToString(state, &text)) {
      fail<DataLoss>("cannot write {}", path_.string());
    }
    replace_file(path_, text);
  }

  std::string latest;
  std::vector<std::string> names;  // oldest first

 private:
  fs::path path_;
};

bool is_digits(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos;
}

// Whether `name` is `base`, with or without a step.
bool is_step_of(std::string_view name, const std::string& base) {
  return name == base || (name.starts_with(base + '-') && is_digits(name.substr(base.size() + 1)));
}

// What a staged checkpoint is to be called; empty for any other.
std::string unstaged(std::string_view name) {
  return std::string(name.ends_with(staging_ending) ? name.substr(0, name.rfind('.')) : "");
}

// The prefix of the checkpoint that `file` belongs to; empty if it is not such a file.
std::string prefix_of_file(const std::string& file) {
  const std::size_t dot = std::min(file.rfind('.'), file.size());
  const std::string_view ending = std::string_view(file).substr(dot);
  const bool shard = ending.size() == 20 && ending.starts_with(".data-") &&
                     is_digits(ending.substr(6, 5)) && ending.substr(11, 4) == "-of-" &&
                     is_digits(ending.substr(15));
  return shard || ending == ".index" || ending == ".meta" ? file.substr(0, dot) : "";
}

// The save itself has succeeded or failed by now, so trouble here is only worth a warning.
template <class Unwanted>
void remove_checkpoints(const fs::path& folder, const Unwanted& unwanted) {
  try {
    for (const fs::directory_entry& file : fs::directory_iterator(folder.empty() ? "." : folder)) {
      const std::string name = prefix_of_file(file.path().filename());
      if (!name.empty() && unwanted(name)) remove_file(file.path());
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
  sync_folder_of(staged);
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
Listing settled_listing(const fs::path& folder) {
  Listing listing(folder);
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

// Takes the oldest steps of `base` off the list, and returns them.
std::vector<std::string> retire(std::vector<std::string>& names, const std::string& base,
                                int max_to_keep) {
  auto excess = std::ranges::count_if(
                    names, [&](const std::string& name) { return is_step_of(name, base); }) -
                max_to_keep;
  std::vector<std::string> retired;
  std::vector<std::string> kept;
  for (std::string& name : names) {
    (max_to_keep != 0 && is_step_of(name, base) && excess-- > 0 ? retired : kept)
        .push_back(std::move(name));
  }
  names = std::move(kept);
  return retired;
}

void check_save(const fs::path& prefix, const std::map<std::string, Tensor>& tensors,
                const CheckpointOptions& options) {
  const std::string base = prefix.filename();
  if (base.empty() || base == "." || base == ".." || base.find('\\') != std::string::npos ||
      base.ends_with(staging_ending)) {
    fail("save: \"{}\" must end in a name for the checkpoint, such as \"model\"", prefix.string());
  }
  if (options.max_to_keep < 0 || options.step.value_or(0) < 0) {
    fail("save: the step and max_to_keep cannot be negative");
  }
  for (const auto& [key, tensor] : tensors) {
    if (key.empty()) fail("save: a key cannot be empty");
    if (!tensor.has_value()) fail<FailedPrecondition>("save: \"{}\" has no value", key);
  }
}

fs::path find_checkpoint(const fs::path& path) {
  if (path_exists(index_path(path))) return path;
  std::error_code ignored;
  if (fs::is_directory(path, ignored) || path.filename() == "checkpoint") {
    const fs::path folder = fs::is_directory(path, ignored) ? path : path.parent_path();
    if (auto latest = latest_checkpoint(folder)) return *std::move(latest);
    fail<NotFound>(
        "there is no checkpoint in {}: no file \"checkpoint\" there names one that exists",
        folder.string());
  }
  const std::string of_file = prefix_of_file(path);
  if (!of_file.empty() && path_exists(index_path(of_file))) return of_file;
  // A save over this prefix was interrupted.
  const std::optional<fs::path> latest = latest_checkpoint(path.parent_path());
  if (latest && unstaged(latest->filename().string()) == path.filename()) return *latest;
  fail<NotFound>("there is no checkpoint at {}: {} does not exist", path.string(),
                 index_path(path).string());
}

}  // namespace

fs::path save_checkpoint(const fs::path& prefix, const std::map<std::string, Tensor>& tensors,
                         const CheckpointOptions& options) {
  check_save(prefix, tensors, options);
  const fs::path folder = prefix.parent_path();
  const std::string base = prefix.filename();
  const std::string name = options.step ? fmt::format("{}-{}", base, *options.step) : base;
  make_folders(folder);
  const File locked_folder = File::open(folder.empty() ? "." : folder);
  locked_folder.lock();
  Listing listing = settled_listing(folder);

  const std::string staged = name + staging_ending;
  try {
    write_bundle(folder / staged, tensors);
  } catch (...) {
    remove_checkpoints(folder, [&](const std::string& found) { return found == staged; });
    throw;
  }
  move_into_place(folder, name, listing);

  std::erase_if(listing.names, [&](const std::string& listed) {
    return listed == name || !path_exists(index_path(folder / listed));
  });
  listing.names.push_back(name);
  listing.latest = name;
  const std::vector<std::string> retired = retire(listing.names, base, options.max_to_keep);
  listing.write();
  remove_checkpoints(folder, [&](const std::string& found) {
    return std::ranges::count(retired, found) != 0 || is_step_of(unstaged(found), base);
  });
  return folder / name;
}

std::optional<fs::path> latest_checkpoint(const fs::path& folder) {
  Listing listing(folder);
  listing.read();
  if (listing.latest.empty() || !path_exists(index_path(folder / listing.latest))) {
    return std::nullopt;
  }
  return folder / listing.latest;
}

CheckpointReader::CheckpointReader(const fs::path& path)
    : bundle_(std::make_shared<Bundle>(find_checkpoint(path))) {}

const fs::path& CheckpointReader::prefix() const { return bundle_->prefix(); }
std::vector<std::string> CheckpointReader::keys() const { return bundle_->keys(); }
bool CheckpointReader::contains(std::string_view key) const { return bundle_->contains(key); }
DType CheckpointReader::dtype(std::string_view key) const { return bundle_->spec(key).dtype; }
Shape CheckpointReader::shape(std::string_view key) const { return bundle_->spec(key).shape; }
Tensor CheckpointReader::read(std::string_view key) const { return bundle_->read(key); }

}  // namespace reel
