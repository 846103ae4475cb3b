#include "io/staging.hpp"

#include <set>

#include "io/bundle.hpp"
#include "io/checkpoint_names.hpp"
#include "io/temporary.hpp"

namespace reel::detail {
namespace {

namespace fs = std::filesystem;

// The index makes a checkpoint exist, so it comes last.
std::vector<fs::path> bundle_files(const fs::path& prefix) {
  return {data_path(prefix), meta_path(prefix), index_path(prefix)};
}

template <class Action>
void for_each_file(const fs::path& from, const fs::path& to, const Action& action) {
  const std::vector<fs::path> sources = bundle_files(from);
  const std::vector<fs::path> targets = bundle_files(to);
  for (std::size_t i = 0; i < sources.size(); ++i) {
    if (path_exists(sources[i])) action(sources[i], targets[i]);
  }
}

bool has_files(const fs::path& prefix) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(index_path(prefix), ignored)) ||
         fs::exists(fs::symlink_status(data_path(prefix), ignored)) ||
         fs::is_symlink(meta_path(prefix), ignored);
}

void copy_into_place(const fs::path& prefix) {
  if (path_exists(data_path(prefix))) remove_file(behind_links(index_path(prefix)));
  for_each_file(staged_prefix(prefix), prefix, duplicate_file);
  // The old index may have had several shards.
  for (const fs::path& file : files_of_checkpoint(prefix)) {
    if (file != data_path(prefix) && file != meta_path(prefix) && file != index_path(prefix)) {
      remove_file(file);
    }
  }
}

}  // namespace

void place_bundle(const fs::path& draft, const fs::path& prefix,
                  FunctionRef<void(const fs::path&)> stand_in) {
  for_each_file(draft, prefix, [](const fs::path& file, const fs::path& old) {
    copy_attributes(replaceable_file(old), file);
  });
  if (!has_files(prefix)) {
    for_each_file(draft, prefix, rename_file);
    return sync_folder_of(prefix);
  }
  const fs::path staged = staged_prefix(prefix);
  try {
    for_each_file(draft, staged, rename_file);
    sync_folder_of(staged);
    stand_in(staged);
  } catch (...) {
    remove_bundle(staged);
    throw;
  }
  copy_into_place(prefix);
}

void finish_interrupted(const fs::path& folder) {
  std::set<std::string> names;
  for (const std::string& file : names_in(folder)) names.insert(unstaged(prefix_of_file(file)));
  names.erase("");
  for (const std::string& name : names) {
    const fs::path staged = staged_prefix(folder / name);
    if (path_exists(index_path(staged)) && has_files(folder / name)) copy_into_place(folder / name);
    remove_bundle(staged);
  }
}

void remove_bundle(const fs::path& prefix) {
  remove_file(index_path(prefix));
  for (const fs::path& file : files_of_checkpoint(prefix)) remove_file(file);
}

}  // namespace reel::detail
