#include "io/file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <system_error>
#include <vector>

#include "base/fail.hpp"
#include "io/file_kind.hpp"

namespace reel::detail {

namespace fs = std::filesystem;

void fail_with_errno(std::string_view action, const fs::path& path) {
  const int code = errno;
  const std::string message =
      fmt::format("cannot {} {}: {}", action, path.string(), std::generic_category().message(code));
  if (code == ENOENT) throw NotFound(message);
  if (code == ENOSPC || code == EDQUOT || code == EFBIG || code == EMFILE) {
    throw ResourceExhausted(message);
  }
  if (code == EIO) throw DataLoss(message);
  throw FailedPrecondition(message);
}

bool path_exists(const fs::path& path) { return access(path.c_str(), F_OK) == 0; }

bool is_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

fs::path folder_of(const fs::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

fs::path behind_links(const fs::path& path) {
  constexpr int most_links = 40;  // as in Linux
  fs::path found = path;
  for (int followed = 0; followed <= most_links; ++followed) {
    std::error_code is_no_link;
    const fs::path target = fs::read_symlink(found, is_no_link);
    if (is_no_link) return found;
    // The system refuses to follow a link that a stranger has put in a shared folder.
    if (!path_exists(found) && errno == EACCES) fail_with_errno("follow", path);
    found = found.parent_path() / (target.has_filename() ? target : target.parent_path());
  }
  errno = ELOOP;
  fail_with_errno("follow", path);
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

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

double seconds_since_1970() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

File::File(fs::path path, int flags, std::string_view action)
    : path_(std::move(path)), descriptor_(::open(path_.c_str(), flags | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) fail_with_errno(action, path_);
}

File File::open(const fs::path& path) { return {path, O_RDONLY, "open"}; }

File File::create(const fs::path& path) {
  remove_file(path);
  return {path, O_WRONLY | O_CREAT | O_EXCL, "create"};
}

std::optional<File> File::create_new(const fs::path& path) try {
  return File(path, O_WRONLY | O_CREAT | O_EXCL, "create");
} catch (const FailedPrecondition&) {
  if (!path_exists(path)) throw;
  return std::nullopt;
}

// Not by O_TMPFILE, which the file systems of many containers lack.
File File::create_nameless(const fs::path& folder) {
  std::string path = folder / "reel-XXXXXX";
  const int descriptor = mkostemp(path.data(), O_CLOEXEC);
  if (descriptor < 0) fail_with_errno("create a file in", folder);
  unlink(path.c_str());
  return {descriptor, folder};
}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

std::uint64_t File::size() const {
  struct stat status{};
  if (fstat(descriptor_, &status) != 0) fail_with_errno("read", path_);
  return static_cast<std::uint64_t>(status.st_size);
}

File::Time File::last_written() const {
  struct stat status{};
  if (fstat(descriptor_, &status) != 0) fail_with_errno("read", path_);
  return {status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
}

void File::require_unwritten_since(Time time) const {
  if (last_written() != time) {
    fail<DataLoss>("{} was overwritten after it was opened; read it again", path_.string());
  }
}

Locking File::lock(Lock kind) const {
  const int operation =
      (kind == Lock::shared ? LOCK_SH : LOCK_EX) | (kind == Lock::if_free ? LOCK_NB : 0);
  while (flock(descriptor_, operation) != 0) {
    if (errno != EINTR) return errno == EWOULDBLOCK ? Locking::busy : Locking::unavailable;
  }
  return Locking::held;
}

void File::unlock() const { flock(descriptor_, LOCK_UN); }

void File::read(std::uint64_t offset, void* destination, std::size_t bytes) const {
  for (std::size_t done = 0; done < bytes;) {
    const ssize_t count = pread(descriptor_, static_cast<char*>(destination) + done, bytes - done,
                                static_cast<off_t>(offset + done));
    if (count == 0) fail<DataLoss>("{} is cut short", path_.string());
    if (count < 0 && errno != EINTR) fail_with_errno("read", path_);
    if (count > 0) done += static_cast<std::size_t>(count);
  }
}

std::string File::read(std::uint64_t offset, std::uint64_t bytes) const {
  if (offset > size() || bytes > size() - offset) fail<DataLoss>("{} is cut short", path_.string());
  std::string contents(bytes, '\0');
  read(offset, contents.data(), bytes);
  return contents;
}

void* File::map(std::size_t bytes) const {
  void* start = mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, descriptor_, 0);
  return start == MAP_FAILED ? nullptr : start;
}

std::size_t File::read_next(void* destination, std::size_t bytes) {
  std::size_t done = 0;
  while (done < bytes) {
    const ssize_t count = ::read(descriptor_, static_cast<char*>(destination) + done, bytes - done);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) fail_with_errno("read", path_);
    if (count > 0) done += static_cast<std::size_t>(count);
  }
  return done;
}

void File::reserve(std::uint64_t offset, std::uint64_t bytes) const {
  fallocate(descriptor_, FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset),
            static_cast<off_t>(bytes));
}

void File::start_syncing() const { sync_file_range(descriptor_, 0, 0, SYNC_FILE_RANGE_WRITE); }

void File::cut(std::uint64_t size) {
  const auto end = static_cast<off_t>(size);
  if (ftruncate(descriptor_, end) != 0 || lseek(descriptor_, end, SEEK_SET) < 0) {
    fail_with_errno("write", path_);
  }
}

void File::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) fail_with_errno("write", path_);
    if (count > 0) bytes.remove_prefix(static_cast<std::size_t>(count));
  }
}

void File::finish() {
  // EINVAL: this file system has no syncing, of folders at least.
  if (fsync(descriptor_) != 0 && errno != EINVAL) fail_with_errno("write", path_);
  if (close(std::exchange(descriptor_, -1)) != 0) fail_with_errno("write", path_);
}

void blame_file(const fs::path& path, Error& error) {
  if (dynamic_cast<const DataLoss*>(&error) != nullptr) refuse_other_kinds(path, Reads::anything);
  if (std::string_view(error.what()).find(path.string()) == std::string_view::npos) {
    error.surround(fmt::format("cannot read {}: ", path.string()));
  }
}

void make_folders(const fs::path& folder) {
  std::error_code error;
  if (!folder.empty()) fs::create_directories(folder, error);
  errno = error.value();
  if (error) fail_with_errno("make the folder", folder);
}

void rename_file(const fs::path& from, const fs::path& to) {
  if (std::rename(from.c_str(), to.c_str()) != 0) fail_with_errno("write", to);
}

void remove_file(const fs::path& path) {
  if (unlink(path.c_str()) != 0 && errno != ENOENT) fail_with_errno("remove", path);
}

void sync_folder_of(const fs::path& path) { File::open(folder_of(path)).finish(); }

}  // namespace reel::detail
