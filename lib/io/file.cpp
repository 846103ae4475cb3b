#include "io/file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <system_error>
#include <vector>

#include "core/ascii.hpp"
#include "core/fail.hpp"
#include "io/encoding.hpp"

namespace reel::detail {
namespace {

namespace fs = std::filesystem;

// Empty unless the file is one of the things that a download leaves in place of the real one.
std::string_view failed_download(const fs::path& path) try {
  constexpr std::uint64_t enough = 256;
  const File file = File::open(path);
  if (file.size() == 0) return "it is empty";
  std::string start = lower_case(as_utf8(file.read(0, std::min(file.size(), enough))));
  start.erase(0, start.find_first_not_of(" \t\r\n"));
  if (start.starts_with("version https://git-lfs")) {
    return "it is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`";
  }
  if (start.starts_with("<!doctype html") || start.starts_with("<html")) {
    return "it is an HTML page, not the file itself; download the raw file";
  }
  return {};
} catch (const Error&) {
  return {};
}

}  // namespace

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

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

std::uint64_t File::size() const {
  struct stat status{};
  if (fstat(descriptor_, &status) != 0) fail_with_errno("read", path_);
  return static_cast<std::uint64_t>(status.st_size);
}

void File::lock() const {
  while (flock(descriptor_, LOCK_EX) != 0 && errno == EINTR) {
  }
}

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
  if (const std::string_view cause = failed_download(path); !cause.empty()) {
    fail<DataLoss>("cannot read {}: {}", path.string(), cause);
  }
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

fs::path temporary_for(const fs::path& path) {
  std::error_code ignored;
  if (path_exists(path) && !fs::is_regular_file(path, ignored)) {
    fail<FailedPrecondition>("cannot write {}: it is a folder or a device", path.string());
  }
  make_folders(path.parent_path());
  return path.string() + ".tmp";
}

void through_temporary(const fs::path& path, FunctionRef<void(const fs::path&)> write) {
  const fs::path temporary = temporary_for(path);
  try {
    remove_file(temporary);
    write(temporary);
    rename_file(temporary, path);
    remove_file(temporary);  // it stays if both were links to one file
  } catch (...) {
    unlink(temporary.c_str());
    throw;
  }
  sync_folder_of(path);
}

void duplicate_file(const fs::path& from, const fs::path& to) {
  through_temporary(to, [&](const fs::path& temporary) {
    if (link(from.c_str(), temporary.c_str()) == 0) return;
    // This file system has no hard links.
    const File source = File::open(from);
    File copy = File::create(temporary);
    std::vector<char> chunk(1 << 20);
    for (std::uint64_t at = 0, size = source.size(); at < size; at += chunk.size()) {
      const std::size_t count = std::min<std::uint64_t>(chunk.size(), size - at);
      source.read(at, chunk.data(), count);
      copy.append({chunk.data(), count});
    }
    copy.finish();
  });
}

void replace_file(const fs::path& path, std::string_view contents) {
  through_temporary(path, [&](const fs::path& temporary) {
    File file = File::create(temporary);
    file.append(contents);
    file.finish();
  });
}

void sync_folder_of(const fs::path& path) {
  File::open(path.has_parent_path() ? path.parent_path() : ".").finish();
}

}  // namespace reel::detail
