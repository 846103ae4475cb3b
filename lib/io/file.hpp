// Files, with every failure an error that names the path.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

namespace reel::detail {

// Throws the kind of error that `errno` calls for: "cannot ACTION PATH: reason".
[[noreturn]] void fail_with_errno(std::string_view action, const std::filesystem::path& path);

bool path_exists(const std::filesystem::path& path);

class File {
 public:
  static File open(const std::filesystem::path& path);
  // Replaces any file of that name, without touching other links to it.
  static File create(const std::filesystem::path& path);

  File(File&& other) noexcept
      : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}
  File& operator=(File&&) = delete;
  ~File();

  const std::filesystem::path& path() const { return path_; }
  std::uint64_t size() const;

  // Waits until no other thread or process holds this file, where the file system has such locks.
  void lock() const;

  // DataLoss if the file ends first.
  void read(std::uint64_t offset, void* destination, std::size_t bytes) const;
  std::string read_all() const;

  void append(std::string_view bytes);
  // Puts what was written on the disk, and closes the file.
  void finish();

 private:
  File(std::filesystem::path path, int flags, std::string_view action);

  std::filesystem::path path_;
  int descriptor_;
};

// A text file as UTF-8, whichever byte-order mark an editor gave it.
std::string read_text(const std::filesystem::path& path);

void make_folders(const std::filesystem::path& folder);
void rename_file(const std::filesystem::path& from, const std::filesystem::path& to);
// Does nothing if there is no such file.
void remove_file(const std::filesystem::path& path);
// Makes `to` appear at once with the contents of `from`, which stays.
void duplicate_file(const std::filesystem::path& from, const std::filesystem::path& to);
// Makes `path` appear at once with these contents, durably.
void replace_file(const std::filesystem::path& path, std::string_view contents);
// Puts the renames in the folder of `path` on the disk.
void sync_folder_of(const std::filesystem::path& path);

}  // namespace reel::detail
