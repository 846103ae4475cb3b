// Files and folders that appear whole or not at all.
#pragma once

#include "io/file.hpp"

namespace reel::detail {

// A private folder beside a target, in which its replacement is written. It is locked while it
// lives, so later writers can tell those of killed processes, and remove them.
class Temporary {
 public:
  // Symbolic links at `target` are followed, and its folder is made if need be.
  explicit Temporary(const std::filesystem::path& target);
  Temporary(const Temporary&) = delete;
  Temporary& operator=(const Temporary&) = delete;
  ~Temporary();

  // Where to make the new file or folder.
  std::filesystem::path path() const { return folder_.path() / target_.filename(); }

  // Puts it in the target's place, durably, with the attributes of what was there.
  void commit() const;

 private:
  std::filesystem::path target_;
  File folder_;
};

// Gives `to` the owner, permissions and extended attributes of `from`, if that exists, as far as
// this user may.
void copy_attributes(const std::filesystem::path& from, const std::filesystem::path& to);

// Returns `path`, unless a folder or a device is there.
std::filesystem::path replaceable_file(const std::filesystem::path& path);

}  // namespace reel::detail
