// Saving to a folder of checkpoints: which are listed, which are kept, and which go.
#include <reel/checkpoint.hpp>

#include <algorithm>

#include "base/fail.hpp"
#include "base/immortal.hpp"
#include "io/bundle.hpp"
#include "io/checkpoint_names.hpp"
#include "io/file_kind.hpp"
#include "io/folder_lock.hpp"
#include "io/limits.hpp"
#include "io/saving_run.hpp"
#include "io/staging.hpp"
#include "io/temporary.hpp"

namespace reel {
namespace {

using namespace detail;
namespace fs = std::filesystem;

// An empty file with this ending marks a new checkpoint until the state file lists it.
constexpr std::string_view unlisted_ending = ".reel.unlisted";

fs::path in_canonical_folder(const fs::path& prefix) {
  std::error_code ignored;
  return fs::weakly_canonical(folder_of(prefix), ignored) / prefix.filename();
}

// A prefix is not a file, so a link to one leads nowhere.
fs::path behind_prefix_link(const fs::path& prefix) {
  return path_exists(prefix) || path_exists(index_path(prefix)) ? prefix : behind_links(prefix);
}

// The first path that `numbered` gives at which there is nothing.
template <class Numbered>
fs::path first_free(const Numbered& numbered) {
  int number = 1;
  while (checkpoint_exists(numbered(number))) ++number;
  return numbered(number);
}

Listing listing_to_extend(const fs::path& folder, const std::string& state_file) {
  Listing listing(folder, state_file);
  try {
    listing.read();
  } catch (Error& error) {
    if (dynamic_cast<DataLoss*>(&error) == nullptr &&
        dynamic_cast<Unimplemented*>(&error) == nullptr) {
      throw;
    }
    const fs::path copy = first_free(
        [&](int number) { return folder / fmt::format("{}.earlier{}", state_file, number); });
    duplicate_file(folder / state_file, copy);
    warn(fmt::format("starting a new list of checkpoints, with the old file kept as {}: {}",
                     copy.string(), error.what()));
  }
  return listing;
}

bool has_same_bytes(const fs::path& one, const fs::path& other) {
  constexpr std::uint64_t block = 1 << 20;
  if (!is_file(one) || !is_file(other)) return false;
  const File a = File::open(one);
  const File b = File::open(other);
  if (a.size() != b.size()) return false;
  for (std::uint64_t at = 0; at < a.size(); at += block) {
    const std::uint64_t count = std::min(block, a.size() - at);
    if (a.read(at, count) != b.read(at, count)) return false;
  }
  return true;
}

// The checkpoints that each living family of runs has written or restored, by canonical paths.
class KnownCheckpoints {
 public:
  using Family = std::weak_ptr<const void>;

  void add(const Family& family, const fs::path& prefix) {
    if (family.expired()) return;  // the run stands alone
    const std::lock_guard lock(mutex_);
    std::erase_if(known_, [](const auto& each) { return each.first.expired(); });
    known_[family].insert(prefix);
  }

  void remove(const fs::path& prefix) {
    const std::lock_guard lock(mutex_);
    for (auto& [family, prefixes] : known_) prefixes.erase(prefix);
  }

  bool has(const Family& family, const fs::path& prefix) {
    const std::lock_guard lock(mutex_);
    const auto found = known_.find(family);
    return found != known_.end() && found->second.contains(prefix);
  }

  // The family of all calls of `save_checkpoint`.
  Family of_the_process() const { return process_; }

 private:
  Mutex mutex_;
  std::shared_ptr<const void> process_ = std::make_shared<char>();
  std::map<Family, std::set<fs::path>, std::owner_less<>> known_;
};

// One save's changes to a locked folder.
class ListedSave {
 public:
  ListedSave(const fs::path& prefix, const CheckpointOptions& options)
      : folder_(prefix.parent_path()),
        series_(prefix.filename()),
        options_(options),
        name_(series_.name_at(options.step)),
        listing_(listing_to_extend(folder_, options.retention.state_file)) {
    for (const std::string& file : names_in(folder_)) {
      if (!file.ends_with(unlisted_ending)) continue;
      std::string name = file.substr(0, file.size() - unlisted_ending.size());
      if (name == name_ || series_.step_of(name)) marked_.insert(std::move(name));
    }
  }

  // A run counts up, so a step below a listed one starts another run. What is listed is then kept
  // for good, but for what this run wrote or goes on from.
  void spare_earlier_run(const std::set<fs::path>& written, const fs::path& restored) {
    if (!options_.step) return;
    const fs::path folder = in_canonical_folder(folder_ / name_).parent_path();
    std::int64_t resumed = -1;
    if (restored.parent_path() == folder)
      resumed = series_.step_of(restored.filename()).value_or(-1);
    if (resumed > *options_.step) resumed = -1;
    const auto step_of_another = [&](const Listing::Entry& entry) {
      const std::int64_t step = series_.step_of(entry.name).value_or(-1);
      const bool is_own = step <= resumed || written.contains(folder / entry.name);
      return is_own || entry.is_kept || !checkpoint_exists(folder_ / entry.name) ? -1 : step;
    };
    if (std::ranges::none_of(listing_.entries, [&](const Listing::Entry& entry) {
          return step_of_another(entry) > *options_.step;
        })) {
      return;
    }
    for (Listing::Entry& entry : listing_.entries) entry.is_kept |= step_of_another(entry) >= 0;
  }

  // Gives the draft its name, and makes it the latest. `is_own` tells whether this run wrote or
  // restored what has that name now.
  void place(const Temporary& draft, bool is_own) {
    const fs::path prefix = folder_ / name_;
    if (!checkpoint_exists(prefix)) {
      File::create(mark_of(name_));
      marked_.insert(name_);
    } else if (must_stay(is_own) && !has_same_values(draft.path(), prefix)) {
      set_aside(prefix);
    }
    std::erase_if(listing_.entries, [&](const Listing::Entry& old) { return old.name == name_; });
    // With no step, "model-100" would still look like a step of "model".
    listing_.entries.push_back(
        {name_, seconds_since_1970(), !options_.step && checkpoint_step(name_).has_value()});
    if (series_.is_of_files()) {
      draft.commit();
    } else {
      place_bundle(draft.path(), prefix, [&](const fs::path& staged) {
        listing_.latest = staged.filename();
        listing_.write();
      });
    }
    listing_.latest = name_;
  }

  // A checkpoint stays listed until its files are gone, so that a kill leaves none unaccounted for.
  // Returns those that went.
  std::set<std::string> list_and_prune() {
    std::set<std::string> retired = retire();
    listing_.write();
    // The save itself has succeeded, so trouble here is only worth a warning.
    try {
      finish_interrupted(folder_);
      for (const std::string& name : retired) remove(name);
      for (const std::string& name : marked_) {
        if (entry_of(name) == nullptr && !left_list_.contains(name) && !is_listed_elsewhere(name)) {
          remove(name);
        }
        remove_file(mark_of(name));
      }
      std::erase_if(listing_.entries,
                    [&](const Listing::Entry& entry) { return retired.contains(entry.name); });
      if (!retired.empty()) listing_.write();
    } catch (const Error& error) {
      warn(fmt::format("old checkpoint files remain: {}", error.what()));
    }
    return retired;
  }

 private:
  fs::path mark_of(const std::string& name) const {
    return folder_ / (name + std::string(unlisted_ending));
  }

  const Listing::Entry* entry_of(const std::string& name) const {
    const auto found = std::ranges::find(listing_.entries, name, &Listing::Entry::name);
    return found == listing_.entries.end() ? nullptr : &*found;
  }

  bool is_listed_elsewhere(const std::string& name) {
    if (!listed_elsewhere_) {
      listed_elsewhere_ = listed_by_others(folder_, options_.retention.state_file);
    }
    return listed_elsewhere_->contains(name);
  }

  // Whether the checkpoint in this save's way is another run's, or one that is never pruned.
  bool must_stay(bool is_own) const {
    const Listing::Entry* entry = entry_of(name_);
    return options_.step &&
           (entry != nullptr ? entry->is_kept || !is_own : !marked_.contains(name_));
  }

  // An index holds the checksums of all the values.
  bool has_same_values(const fs::path& one, const fs::path& other) const {
    return series_.is_of_files() ? has_same_bytes(one, other)
                                 : has_same_bytes(index_path(one), index_path(other));
  }

  void set_aside(const fs::path& prefix) const {
    const fs::path copy = first_free([&](int number) {
      return folder_ /
             series_.with_suffix(fmt::format(".earlier{}", number)).name_at(options_.step);
    });
    if (series_.is_of_files()) duplicate_file(prefix, copy);
    const std::vector<fs::path> files = files_of_checkpoint(prefix);
    for (const fs::path& file : files) {
      duplicate_file(file, copy.string() + file.extension().string());
    }
    if (series_.is_of_files() || !files.empty()) {
      warn(fmt::format("{} was an earlier run's, and is now {}", prefix.string(), copy.string()));
    }
  }

  void remove(const std::string& name) const {
    series_.is_of_files() ? remove_file(folder_ / name) : remove_bundle(folder_ / name);
  }

  // Whether the checkpoint came long enough after the last that was kept for good to be the next.
  bool is_due_to_be_kept(const std::string& name) {
    const std::optional<std::chrono::seconds>& every = options_.retention.keep_every;
    if (!every) return false;
    const double time = time_of_checkpoint(folder_ / name);
    if (listing_.last_kept_for_good == 0) listing_.last_kept_for_good = time;
    if (time - listing_.last_kept_for_good < static_cast<double>(every->count())) return false;
    listing_.last_kept_for_good = time;
    return true;
  }

  // Finds the steps whose files are to go: the oldest, and the remains of any that were going.
  // Those that stay for good or for another state file, and those of others that are gone, leave
  // the list now.
  std::set<std::string> retire() {
    const auto is_prunable = [&](const Listing::Entry& entry) {
      return options_.step && !entry.is_kept && series_.step_of(entry.name);
    };
    const auto exists = [&](const Listing::Entry& entry) {
      return !entry.name.empty() && checkpoint_exists(folder_ / entry.name);
    };
    const auto counts = [&](const Listing::Entry& each) {
      return is_prunable(each) && exists(each);
    };
    const int most = options_.retention.max_to_keep;
    auto excess = most == 0 ? 0 : std::ranges::count_if(listing_.entries, counts) - most;
    std::set<std::string> retired;
    for (const Listing::Entry& entry : listing_.entries) {
      if (!exists(entry)) {
        (is_prunable(entry) ? retired : left_list_).insert(entry.name);
      } else if (is_prunable(entry) && excess-- > 0) {
        const bool stays = is_listed_elsewhere(entry.name) || is_due_to_be_kept(entry.name);
        (stays ? left_list_ : retired).insert(entry.name);
      }
    }
    std::erase_if(listing_.entries,
                  [&](const Listing::Entry& entry) { return left_list_.contains(entry.name); });
    return retired;
  }

  fs::path folder_;
  Series series_;
  const CheckpointOptions& options_;
  std::string name_;
  Listing listing_;
  std::set<std::string> marked_;  // by this save, or by killed ones
  std::set<std::string> left_list_;
  std::optional<std::set<std::string>> listed_elsewhere_;  // found only when something is to go
};

bool is_plain_name(const std::string& name) {
  return !name.empty() && name != "." && name != ".." &&
         name.find_first_of("/\\") == std::string::npos;
}

void check_prefix(const fs::path& prefix) {
  if (!is_plain_name(prefix.filename()) || !unstaged(prefix.filename().string()).empty()) {
    fail("save: \"{}\" must end in a name for the checkpoint, such as \"model\"", prefix.string());
  }
}

void check_options(const CheckpointOptions& options) {
  if (!is_plain_name(options.retention.state_file)) {
    fail("save: the state file needs a name with no folder, not \"{}\"",
         options.retention.state_file);
  }
  if (options.retention.max_to_keep < 0 || options.step.value_or(0) < 0) {
    fail("save: the step and max_to_keep cannot be negative");
  }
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

fs::path SavingRun::save(const fs::path& prefix, const NamedTensors& tensors,
                         const CheckpointOptions& options) {
  check_prefix(prefix);
  refuse_other_endings(prefix);
  check_options(options);
  require_storable(tensors);
  const bool is_one_file = Series(prefix.filename()).is_of_files();
  const fs::path real = options.step || is_one_file ? prefix : behind_prefix_link(prefix);
  fs::path saved = real.parent_path() / Series(real.filename()).name_at(options.step);

  // The long part, the writing, needs no lock.
  const Temporary draft(is_one_file ? replaceable_file(saved) : staged_prefix(saved));
  if (is_one_file) {
    write_arrays(draft.path(), saved, tensors);
  } else {
    write_bundle(draft.path(), tensors);
  }
  if (!options.meta_graph.empty()) {
    replace_file(meta_path(is_one_file ? saved : draft.path()), options.meta_graph);
  }
  // Such a file is handed to other programs, and a run does not resume from it.
  if (is_one_file && !options.step) {
    draft.commit();
    return saved;
  }

  const FolderLock turn(real.parent_path(), Lock::exclusive);
  const std::lock_guard lock(mutex_);
  finish_interrupted(real.parent_path());
  ListedSave change(real, options);
  change.spare_earlier_run(written_, restored_);
  auto& known = immortal<KnownCheckpoints>();
  const fs::path own = in_canonical_folder(saved);
  change.place(draft, written_.contains(own) || restored_ == own || known.has(family_, own));
  written_.insert(own);
  known.add(family_, own);
  for (const std::string& name : change.list_and_prune()) {
    written_.erase(own.parent_path() / name);
    known.remove(own.parent_path() / name);
  }
  return saved;
}

void SavingRun::note_restored(const fs::path& prefix) {
  const std::string whole = unstaged(prefix.string());
  const std::lock_guard lock(mutex_);
  restored_ = in_canonical_folder(whole.empty() ? prefix : fs::path(whole));
  immortal<KnownCheckpoints>().add(family_, restored_);
}

void detail::save_unlisted(const fs::path& prefix, const NamedTensors& tensors) {
  check_prefix(prefix);
  const fs::path saved = behind_prefix_link(prefix);
  const Temporary draft(staged_prefix(saved));
  write_bundle(draft.path(), tensors);
  const FolderLock turn(saved.parent_path(), Lock::exclusive);
  finish_interrupted(saved.parent_path());
  place_bundle(draft.path(), saved, [](const fs::path& /*staged*/) {});
  remove_bundle(staged_prefix(saved));
}

fs::path save_checkpoint(const fs::path& prefix, const NamedTensors& tensors,
                         const CheckpointOptions& options) {
  return SavingRun(immortal<KnownCheckpoints>().of_the_process()).save(prefix, tensors, options);
}

}  // namespace reel
