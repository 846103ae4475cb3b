#include "io/checkpoint_names.hpp"

#include <reel/checkpoint.hpp>

#include <charconv>

#include "io/bundle.hpp"
#include "io/encoding.hpp"
#include "io/file.hpp"
#include "io/schema/reel_checkpoint.pb.h"
#include "io/text_format.hpp"

namespace reel {
namespace detail {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t shard_ending_size = std::string_view("-00000-of-00001").size();

bool is_digits(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos;
}

}  // namespace

std::string unstaged(std::string_view name) {
  return std::string(name.ends_with(staging_ending) ? name.substr(0, name.rfind('.')) : "");
}

bool is_step_of(std::string_view name, const std::string& base) {
  return name == base || (name.starts_with(base + '-') && is_digits(name.substr(base.size() + 1)));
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

std::vector<std::string> names_in(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator next(folder.empty() ? "." : folder, error);
       next != fs::directory_iterator(); next.increment(error)) {
    names.push_back(next->path().filename());
  }
  return names;
}

std::vector<fs::path> legacy_shards(const fs::path& path) {
  if (!prefix_of_file(path).empty()) return {};
  const std::string base = without_shard(path.filename());
  std::error_code ignored;
  if (base == path.filename() && fs::is_regular_file(path, ignored)) return {path};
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
  reading(path_, [&] { parse_text(as_utf8(File::open(path_).read_all()), state); });
  const auto last_part = [](const std::string& path) {
    return path.substr(path.find_last_of("/\\") + 1);
  };
  latest = last_part(state.model_checkpoint_path());
  for (const std::string& path : state.all_model_checkpoint_paths()) {
    names.push_back(last_part(path));
  }
  last_kept_for_good = state.last_preserved_timestamp();
  return *this;
}

void Listing::write() const {
  schema::CheckpointState state;
  state.set_model_checkpoint_path(latest);
  for (const std::string& name : names) state.add_all_model_checkpoint_paths(name);
  state.set_last_preserved_timestamp(last_kept_for_good);
  replace_file(path_, text_of(state));
}

}  // namespace detail

using namespace detail;

bool checkpoint_exists(const fs::path& prefix) {
  return path_exists(index_path(prefix)) || !legacy_shards(prefix).empty();
}

std::optional<fs::path> latest_checkpoint(const fs::path& folder, std::string_view state_file) {
  const std::string latest = Listing(folder, state_file).read().latest;
  if (latest.empty() || !checkpoint_exists(folder / latest)) return std::nullopt;
  return folder / latest;
}

std::vector<fs::path> all_checkpoints(const fs::path& folder, std::string_view state_file) {
  Listing listing(folder, state_file);
  std::vector<fs::path> prefixes;
  for (const std::string& name : listing.read().names) {
    if (!name.empty() && checkpoint_exists(folder / name)) prefixes.push_back(folder / name);
  }
  return prefixes;
}

std::optional<std::int64_t> checkpoint_step(const fs::path& prefix) {
  std::string name = without_shard(prefix.filename());
  if (!unstaged(name).empty()) name = unstaged(name);
  const std::size_t dash = name.rfind('-');
  std::int64_t step = 0;
  if (dash == std::string::npos || !is_digits(name.substr(dash + 1)) ||
      std::from_chars(&name[dash + 1], name.data() + name.size(), step).ec != std::errc()) {
    return std::nullopt;
  }
  return step;
}

}  // namespace reel
