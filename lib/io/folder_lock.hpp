// Taking turns at a folder of checkpoints, between threads and processes.
#pragma once

#include <memory>

#include "io/file.hpp"

namespace reel::detail {

class LockLink;

// Holds a folder while it lives. Writers lock it exclusively to give files their names, and readers
// share it to open files that belong together.
class FolderLock {
 public:
  // Where the file system has no locks, writers take turns by a link in the folder. A reader needs
  // no right to write, so it then goes ahead, and relies on checksums.
  FolderLock(const std::filesystem::path& folder, Lock kind);
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock();

 private:
  std::optional<File> locked_;
  std::unique_ptr<LockLink> link_;
};

}  // namespace reel::detail
