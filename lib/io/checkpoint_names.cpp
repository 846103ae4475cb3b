#include "io/checkpoint_names.hpp"

#include <reel/checkpoint.hpp>

#include <algorithm>
#include <charconv>
#include <set>
#include <sstream>

#include "base/ascii.hpp"
#include "io/bundle.hpp"
#include "io/encoding.hpp"
#include "io/folder_lock.hpp"
#include "io/schema/reel_checkpoint.pb.h"
#include "io/text_format.hpp"

namespace reel {
namespace detail {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view staging_ending = ".reel.staged";

// TensorFlow refuses fields that it does not know, so this goes in a comment of the state file.
constexpr std::string_view kept_note = "# never pruned: ";

constexpr std::size_t shard_ending_size = std::string_view("-00000-of-00001").size();

bool is_digits(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos;
}

std::string on_one_line(std::string name) {
  std::ranges::replace_if(name, [](char c) { return c == '\n' || c == '\r'; }, ' ');
  return name;
}

std::optional<std::int64_t> step_in(std::string_view text) {
  std::int64_t step = 0;
  if (!is_digits(text) ||
      std::from_chars(text.data(), text.data() + text.size(), step).ec != std::errc()) {
    return std::nullopt;
  }
  return step;
}

}  // namespace

std::string array_format(const fs::path& path) {
  const std::string ending = lower_case(path.extension().string());
  return ending == ".npy" || ending == ".npz" || ending == ".safetensors" ? ending : "";
}

Series::Series(const fs::path& name)
    : stem_(array_format(name).empty() ? name : name.stem()),
      ending_(name.string().substr(stem_.size())) {}

std::string Series::name_at(std::optional<std::int64_t> step) const {
  return step ? fmt::format("{}-{}{}", stem_, *step, ending_) : stem_ + ending_;
}

std::optional<std::int64_t> Series::step_of(const std::string& name) const {
  const std::size_t frame = stem_.size() + 1 + ending_.size();
  if (name.size() <= frame || !name.starts_with(stem_ + '-') || !name.ends_with(ending_)) {
    return std::nullopt;
  }
  return step_in(std::string_view(name).substr(stem_.size() + 1, name.size() - frame));
}

bool continues_series(const fs::path& prefix, const fs::path& checkpoint) {
  std::error_code ignored;
  return fs::equivalent(folder_of(checkpoint), folder_of(prefix), ignored) &&
         (checkpoint.filename() == prefix.filename() ||
          Series(prefix.filename()).step_of(checkpoint.filename()));
}

fs::path staged_prefix(const fs::path& prefix) {
  return prefix.string() + std::string(staging_ending);
}

bool is_being_replaced(const fs::path& prefix) {
  return !path_exists(index_path(prefix)) && path_exists(data_path(prefix)) &&
         path_exists(index_path(staged_prefix(prefix)));
}

std::string unstaged(std::string_view name) {
  if (!name.ends_with(staging_ending)) return {};
  return std::string(name.substr(0, name.size() - staging_ending.size()));
}

std::string without_shard(const std::string& name) {
  const std::size_t start = name.size() - std::min(name.size(), shard_ending_size);
  const std::string_view ending = std::string_view(name).substr(start);
  const bool is_shard = ending.size() == shard_ending_size && ending[0] == '-' &&
                        (is_digits(ending.substr(1, 5)) || ending.substr(1, 5) == "?????") &&
                        ending.substr(6, 4) == "-of-" && is_digits(ending.substr(10));
  return is_shard ? name.substr(0, start) : name;
}

std::string prefix_of_file(const std::string& file) {
  const std::string whole = without_shard(file);
  const bool belongs = whole == file ? file.ends_with(".index") || file.ends_with(".meta")
                                     : whole.ends_with(".data");
  return belongs ? whole.substr(0, whole.rfind('.')) : "";
}

std::vector<fs::path> files_of_checkpoint(const fs::path& prefix) {
  std::vector<fs::path> files;
  for (const std::string& name : names_in(prefix.parent_path())) {
    if (prefix_of_file(name) == prefix.filename()) {
      files.emplace_back(prefix.string() + fs::path(name).extension().string());
    }
  }
  std::ranges::partition(files, [](const fs::path& file) { return file.extension() != ".index"; });
  return files;
}

double time_of_checkpoint(const fs::path& prefix) {
  std::error_code error;
  const auto written = std::chrono::file_clock::to_sys(
      fs::last_write_time(path_exists(index_path(prefix)) ? index_path(prefix) : prefix, error));
  return error ? 0 : std::chrono::duration<double>(written.time_since_epoch()).count();
}

std::vector<fs::path> legacy_shards(const fs::path& path) {
  if (!prefix_of_file(path).empty()) return {};
  const std::string base = without_shard(path.filename());
  if (base == path.filename() && is_file(path)) return {path};
  for (const std::string& name : names_in(path.parent_path())) {
    if (name == base || without_shard(name) != base) continue;
    std::vector<fs::path> shards(std::stoi(name.substr(name.rfind('-') + 1)));
    for (std::size_t i = 0; i < shards.size(); ++i) {
      shards[i] = path.parent_path() / fmt::format("{}-{:05}-of-{:05}", base, i, shards.size());
    }
    return shards;
  }
  return {};
}

Listing& Listing::read() {
  if (!path_exists(path_)) return *this;
  schema::CheckpointState state;
  std::string text;
  reading(path_, [&] { parse_text(text = as_utf8(File::open(path_).read_all()), state); });
  std::set<std::string> kept;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    if (line.ends_with('\r')) line.pop_back();
    if (line.starts_with(kept_note)) kept.insert(line.substr(kept_note.size()));
  }
  const auto last_part = [](const std::string& path) {
    return path.substr(path.find_last_of("/\\") + 1);
  };
  latest = last_part(state.model_checkpoint_path());
  if (!unstaged(latest).empty() && !path_exists(index_path(path_.parent_path() / latest))) {
    latest = unstaged(latest);
  }
  const int count = state.all_model_checkpoint_paths_size();
  const bool has_times = state.all_model_checkpoint_timestamps_size() == count;
  for (int i = 0; i < count; ++i) {
    const std::string name = last_part(state.all_model_checkpoint_paths(i));
    entries.push_back({name, has_times ? state.all_model_checkpoint_timestamps(i) : 0,
                       kept.contains(on_one_line(name))});
  }
  last_kept_for_good = state.last_preserved_timestamp();
  return *this;
}

void Listing::write() const {
  schema::CheckpointState state;
  state.set_model_checkpoint_path(latest);
  std::string notes;
  for (const auto& [name, time, is_kept] : entries) {
    state.add_all_model_checkpoint_paths(name);
    // TensorFlow's CheckpointManager forgets a checkpoint that has no time.
    state.add_all_model_checkpoint_timestamps(
        time != 0 ? time : time_of_checkpoint(path_.parent_path() / name));
    if (is_kept) notes += fmt::format("{}{}\n", kept_note, on_one_line(name));
  }
  state.set_last_preserved_timestamp(last_kept_for_good);
  replace_file(path_, text_of(state) + notes);
}

std::set<std::string> listed_by_others(const fs::path& folder, std::string_view state_file) {
  // A state file can have any name, so it is known by how it starts.
  constexpr std::uint64_t start_bytes = 1024;
  std::set<std::string> listed;
  for (const std::string& name : names_in(folder)) {
    if (name == state_file || !prefix_of_file(name).empty() || !array_format(name).empty() ||
        !is_file(folder / name)) {
      continue;
    }
    try {
      const File file = File::open(folder / name);
      const std::string start = as_utf8(file.read(0, std::min(file.size(), start_bytes)));
      if (start.find("model_checkpoint_path") == std::string::npos) continue;
      Listing other(folder, name);
      listed.insert(other.read().latest);
      for (const Listing::Entry& entry : other.entries) listed.insert(entry.name);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it is some other file
    }
  }
  return listed;
}

}  // namespace detail

using namespace detail;

bool checkpoint_exists(const fs::path& prefix) {
  return path_exists(index_path(prefix)) || is_being_replaced(prefix) ||
         !legacy_shards(prefix).empty();
}

std::optional<fs::path> latest_checkpoint(const fs::path& folder, std::string_view state_file) {
  const FolderLock steady(folder, Lock::shared);
  const std::string latest = Listing(folder, state_file).read().latest;
  if (latest.empty() || !checkpoint_exists(folder / latest)) return std::nullopt;
  return folder / latest;
}

std::vector<fs::path> all_checkpoints(const fs::path& folder, std::string_view state_file) {
  const FolderLock steady(folder, Lock::shared);
  Listing listing(folder, state_file);
  std::vector<fs::path> prefixes;
  for (const auto& [name, time, is_kept] : listing.read().entries) {
    if (!name.empty() && checkpoint_exists(folder / name)) prefixes.push_back(folder / name);
  }
  return prefixes;
}

std::optional<std::int64_t> checkpoint_step(const fs::path& prefix) {
  fs::path whole = prefix.filename();
  if (!unstaged(whole.string()).empty()) whole = unstaged(whole.string());
  // Release 0.1 staged under this ending, and a killed save of its may have left that the latest.
  if (whole.extension() == ".staged" || !array_format(whole).empty()) whole = whole.stem();
  const std::string name = without_shard(whole);
  const std::size_t dash = name.rfind('-');
  return dash == std::string::npos ? std::nullopt : step_in(name.substr(dash + 1));
}

}  // namespace reel
