#include "io/folder_lock.hpp"

#include <unistd.h>

#include <charconv>
#include <chrono>
#include <csignal>
#include <thread>

#include "base/fail.hpp"

namespace reel::detail {

// A symbolic link that names its holder, as "HOST:THREAD". Making one is atomic on any file system.
class LockLink {
 public:
  explicit LockLink(std::filesystem::path path) : path_(std::move(path)) {
    using Clock = std::chrono::steady_clock;
    constexpr std::chrono::minutes patience(5);
    const std::string own = fmt::format("{}:{}", host_name(), gettid());
    const Clock::time_point start = Clock::now();
    while (symlink(own.c_str(), path_.c_str()) != 0) {
      if (errno != EEXIST) fail_with_errno("lock", folder_of(path_));
      const std::string found = holder();
      if (found == own || is_dead(found)) {
        // Of those who found it dead, only the first may remove it.
        const LockLink removing(path_.string() + '+');
        if (holder() == found) remove_file(path_);
      } else if (Clock::now() - start > patience) {
        fail<DeadlineExceeded>("{} is held by {}; if no save is running there, remove it",
                               path_.string(), found);
      } else {
        std::this_thread::sleep_for(std::chrono::milliseconds(2));
      }
    }
  }
  LockLink(const LockLink&) = delete;
  LockLink& operator=(const LockLink&) = delete;
  ~LockLink() { unlink(path_.c_str()); }

 private:
  std::string holder() const {
    std::error_code gone;
    return std::filesystem::read_symlink(path_, gone);
  }

  static bool is_dead(std::string_view holder) {
    const std::string here = host_name() + ':';
    if (!holder.starts_with(here)) return false;
    pid_t thread = 0;
    std::from_chars(holder.data() + here.size(), holder.data() + holder.size(), thread);
    return thread > 0 && kill(thread, 0) != 0 && errno == ESRCH;
  }

  std::filesystem::path path_;
};

FolderLock::FolderLock(const std::filesystem::path& folder, Lock kind) {
  const std::filesystem::path path = folder.empty() ? "." : folder;
  std::error_code ignored;
  if (kind == Lock::shared &&
      (!std::filesystem::is_directory(path, ignored) || access(path.c_str(), R_OK) != 0)) {
    return;
  }
  if (File opened = File::open(path); opened.lock(kind) == Locking::held) {
    locked_.emplace(std::move(opened));
  } else if (kind == Lock::exclusive) {
    link_ = std::make_unique<LockLink>(path / ".reel-lock");
  }
}

// Closing would not free it, if a child was forked meanwhile.
FolderLock::~FolderLock() {
  if (locked_) locked_->unlock();
}

}  // namespace reel::detail
