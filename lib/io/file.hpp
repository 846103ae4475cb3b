// Files, with every failure an error that names the path.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <reel/error.hpp>

#include "base/function_ref.hpp"

namespace reel::detail {

// Throws the kind of error that `errno` calls for: "cannot ACTION PATH: reason".
[[noreturn]] void fail_with_errno(std::string_view action, const std::filesystem::path& path);

bool path_exists(const std::filesystem::path& path);
bool is_file(const std::filesystem::path& path);
// "." for a bare name.
std::filesystem::path folder_of(const std::filesystem::path& path);
// Where the symbolic links at `path` lead, whether or not something is there.
std::filesystem::path behind_links(const std::filesystem::path& path);
// The names in a folder; none if it cannot be listed.
std::vector<std::string> names_in(const std::filesystem::path& folder);

std::string host_name();
double seconds_since_1970();

// `if_free` is exclusive, and does not wait.
enum class Lock : std::uint8_t { shared, exclusive, if_free };
// It is `unavailable` where the file system has no locks, or none left.
enum class Locking : std::uint8_t { held, busy, unavailable };

class File {
 public:
  static File open(const std::filesystem::path& path);
  // Replaces any file of that name, without touching other links to it.
  static File create(const std::filesystem::path& path);
  // Nothing if there is a file of that name already.
  static std::optional<File> create_new(const std::filesystem::path& path);
  // One that can be read too. It is gone once it is closed and unmapped, however the process ends.
  static File create_nameless(const std::filesystem::path& folder);

  File(File&& other) noexcept
      : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}
  File& operator=(File&&) = delete;
  ~File();

  const std::filesystem::path& path() const { return path_; }
  std::uint64_t size() const;

  // Changes when the file is written in place, and not when another takes its name.
  using Time = std::pair<std::int64_t, std::int64_t>;
  Time last_written() const;
  // For formats with no checksum, whose reader would else mix two files.
  void require_unwritten_since(Time time) const;

  // Locks it against other threads and processes, until it is unlocked or closed.
  [[nodiscard]] Locking lock(Lock kind) const;
  void unlock() const;

  // DataLoss if the file ends first.
  void read(std::uint64_t offset, void* destination, std::size_t bytes) const;
  std::string read(std::uint64_t offset, std::uint64_t bytes) const;
  std::string read_all() const { return read(0, size()); }
  // Its first `bytes`, to be read until `munmap`; or null.
  void* map(std::size_t bytes) const;
  // Goes on from its last call, so it serves a pipe too. Fewer than `bytes` only at the end.
  std::size_t read_next(void* destination, std::size_t bytes);

  // Finds room on the disk ahead of the appends, which makes them faster. It is only a hint.
  void reserve(std::uint64_t offset, std::uint64_t bytes) const;
  void append(std::string_view bytes);
  // Has the disk start on what was appended, so that `finish` waits less.
  void start_syncing() const;
  // Drops all from `size` on.
  void cut(std::uint64_t size);
  // Puts what was written on the disk, and closes the file.
  void finish();

 private:
  friend class Mapping;

  File(std::filesystem::path path, int flags, std::string_view action);
  File(int descriptor, std::filesystem::path path)
      : path_(std::move(path)), descriptor_(descriptor) {}

  std::filesystem::path path_;
  int descriptor_;
};

void blame_file(const std::filesystem::path& path, Error& error);

// Runs `read`, and puts the path in its errors. If the file is a failed download, or of a kind
// that reel does not read, they say that.
template <class Read>
auto reading(const std::filesystem::path& path, const Read& read) {
  try {
    return read();
  } catch (Error& error) {
    blame_file(path, error);
    throw;
  }
}

void make_folders(const std::filesystem::path& folder);
void rename_file(const std::filesystem::path& from, const std::filesystem::path& to);
// Does nothing if there is no such file.
void remove_file(const std::filesystem::path& path);

// Makes `path` appear at once and durably, from a file that `write` makes and syncs at the path
// that it is given. This and the next two write through symbolic links, keep the owner and
// permissions of what they replace, and can race for one path. See temporary.hpp.
void through_temporary(const std::filesystem::path& path,
                       FunctionRef<void(const std::filesystem::path&)> write);

// Makes `to` appear at once with the contents of `from`, which stays.
void duplicate_file(const std::filesystem::path& from, const std::filesystem::path& to);
// Makes `path` appear at once with these contents, durably.
void replace_file(const std::filesystem::path& path, std::string_view contents);
// Puts the renames in the folder of `path` on the disk.
void sync_folder_of(const std::filesystem::path& path);

}  // namespace reel::detail
