#include "io/temporary.hpp"

#include <linux/limits.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <chrono>
#include <random>

#include "base/fail.hpp"
#include "io/crc32c.hpp"

namespace reel::detail {
namespace {

namespace fs = std::filesystem;

// A temporary is called ".reel-HOST-RANDOM.tmp", with 8 and 16 hexadecimal digits.
std::string temporary_start() { return fmt::format(".reel-{:08x}-", crc32c(host_name())); }

bool is_temporary(std::string_view name) {
  return name.size() == 35 && name.starts_with(".reel-") && name.ends_with(".tmp") &&
         name.find_first_not_of("0123456789abcdef-", 6) == 31;
}

bool is_long_idle(const fs::path& temporary) {
  const auto long_ago = fs::file_time_type::clock::now() - std::chrono::hours(24);
  for (const std::string& name : names_in(temporary)) {
    if (fs::last_write_time(temporary / name) > long_ago) return false;
  }
  return fs::last_write_time(temporary) < long_ago;
}

// Another machine's lock may not show here, so its temporaries get time.
void remove_if_abandoned(const fs::path& temporary) try {
  const File folder = File::open(temporary);
  const Locking outcome = folder.lock(Lock::if_free);
  const bool is_local = temporary.filename().string().starts_with(temporary_start());
  if (outcome != Locking::busy &&
      ((outcome == Locking::held && is_local) || is_long_idle(temporary))) {
    fs::remove_all(temporary);
  }
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it is gone, or another user's
}

// A large folder is searched only now and then, or filling one would take quadratic time.
void remove_abandoned(const fs::path& folder, std::uint64_t dice) {
  constexpr std::uint64_t bytes_of_small_folder = 64 << 10;
  struct stat status{};
  if (stat(folder.c_str(), &status) != 0 ||
      dice % (static_cast<std::uint64_t>(status.st_size) / bytes_of_small_folder + 1) != 0) {
    return;
  }
  for (const std::string& name : names_in(folder)) {
    if (is_temporary(name)) remove_if_abandoned(folder / name);
  }
}

File new_temporary(const fs::path& target) {
  const fs::path parent = folder_of(target);
  make_folders(parent);
  std::random_device entropy;
  remove_abandoned(parent, entropy());
  while (true) {
    const fs::path path =
        parent / fmt::format("{}{:08x}{:08x}.tmp", temporary_start(), entropy(), entropy());
    if (mkdir(path.c_str(), S_IRWXU) != 0) fail_with_errno("write", target);
    // Until it is locked, another writer can take it for abandoned.
    try {
      File folder = File::open(path);
      if (folder.lock(Lock::exclusive) == Locking::unavailable || path_exists(path)) return folder;
    } catch (const Error&) {
      if (rmdir(path.c_str()) == 0 || errno != ENOENT) throw;
    }
  }
}

// Access control lists are among them.
void copy_extended_attributes(const fs::path& from, const fs::path& to) {
  removexattr(to.c_str(), "system.posix_acl_access");  // it came from the folder
  std::string names(XATTR_LIST_MAX, '\0');
  std::string value(XATTR_SIZE_MAX, '\0');
  const ssize_t size = listxattr(from.c_str(), names.data(), names.size());
  for (ssize_t at = 0; at < size; at += std::ssize(std::string_view(&names[at])) + 1) {
    const ssize_t length = getxattr(from.c_str(), &names[at], value.data(), value.size());
    if (length >= 0) setxattr(to.c_str(), &names[at], value.data(), length, 0);
  }
}

}  // namespace

Temporary::Temporary(const fs::path& target)
    : target_(behind_links(target)), folder_(new_temporary(target_)) {}

Temporary::~Temporary() {
  if (rmdir(folder_.path().c_str()) == 0) return;
  try {
    fs::remove_all(folder_.path());
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a later writer removes it
  }
}

void Temporary::commit() const {
  copy_attributes(target_, path());
  rename_file(path(), target_);
  sync_folder_of(target_);
}

void copy_attributes(const fs::path& from, const fs::path& to) {
  struct stat old{};
  std::error_code ignored;
  if (stat(from.c_str(), &old) != 0 || fs::equivalent(from, to, ignored)) return;
  mode_t mode = old.st_mode & ALLPERMS;
  if (chown(to.c_str(), old.st_uid, old.st_gid) != 0 &&
      chown(to.c_str(), static_cast<uid_t>(-1), old.st_gid) != 0) {
    mode &= ~S_IRWXG | (mode & S_IRWXO) << 3;  // another group gets no more than everyone
  }
  copy_extended_attributes(from, to);
  // These errors come from a file system that has no permissions.
  if (chmod(to.c_str(), mode) != 0 && errno != EPERM && errno != ENOTSUP && errno != ENOSYS) {
    fail_with_errno("keep the permissions of", from);
  }
}

fs::path replaceable_file(const fs::path& path) {
  if (!path.has_filename() || (path_exists(path) && !is_file(path))) {
    fail<FailedPrecondition>("cannot write {}: it is a folder or a device", path.string());
  }
  return path;
}

void through_temporary(const fs::path& path, FunctionRef<void(const fs::path&)> write) {
  const Temporary temporary(replaceable_file(path));
  write(temporary.path());
  temporary.commit();
}

void duplicate_file(const fs::path& from, const fs::path& to) {
  through_temporary(to, [&](const fs::path& temporary) {
    if (link(behind_links(from).c_str(), temporary.c_str()) == 0) return;
    // There are no hard links here, or none between these two places.
    const File source = File::open(from);
    File copy = File::create(temporary);
    std::vector<char> chunk(1 << 20);
    for (std::uint64_t at = 0, size = source.size(); at < size; at += chunk.size()) {
      const std::size_t count = std::min<std::uint64_t>(chunk.size(), size - at);
      source.read(at, chunk.data(), count);
      copy.append({chunk.data(), count});
    }
    copy.finish();
    copy_attributes(from, temporary);
  });
}

void replace_file(const fs::path& path, std::string_view contents) {
  through_temporary(path, [&](const fs::path& temporary) {
    File file = File::create(temporary);
    file.append(contents);
    file.finish();
  });
}

}  // namespace reel::detail
