#include "io/mapping.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <future>
#include <set>

#include "base/immortal.hpp"

namespace reel::detail {
namespace {

// It goes to one thread of reel's own, and is ignored by default.
constexpr int lease_signal = SIGURG;

struct Leases {
  std::mutex mutex;
  std::set<Mapping*> held;  // by this process, and not by its parent
  pid_t watcher = 0;
  int generation = -1;
};

class LeaseLock {
 public:
  LeaseLock() {
    if (std::exchange(all.generation, fork_generation.load()) != fork_generation) {
      all.held.clear();
      all.watcher = 0;
    }
  }

  Leases& all = immortal<Leases>();

 private:
  ForkDelay delay_;
  std::lock_guard<std::mutex> lock_{all.mutex};
};

pid_t started_watcher(void (*watch)()) {
  std::promise<pid_t> started;
  std::future<pid_t> id = started.get_future();
  std::thread([watch, started = std::move(started)]() mutable {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, nullptr);
    started.set_value(gettid());
    watch();
  }).detach();
  return id.get();
}

}  // namespace

Mapping::Mapping(std::shared_ptr<const File> file) : file_(std::move(file)), size_(file_->size()) {}

std::shared_ptr<Mapping> Mapping::of(std::shared_ptr<const File> file) try {
  const int descriptor = file->descriptor_;
  std::shared_ptr<Mapping> mapping(new Mapping(std::move(file)));
  const LeaseLock lock;
  if (lock.all.watcher == 0) lock.all.watcher = started_watcher(watch_leases);
  const f_owner_ex owner{F_OWNER_TID, lock.all.watcher};
  if (fcntl(descriptor, F_SETOWN_EX, &owner) != 0 ||
      fcntl(descriptor, F_SETSIG, lease_signal) != 0 ||
      fcntl(descriptor, F_SETLEASE, F_RDLCK) != 0) {
    return nullptr;
  }
  lock.all.held.insert(mapping.get());
  mapping->start_ = static_cast<char*>(mapping->file_->map(mapping->size_));
  return mapping->start_ != nullptr ? mapping : nullptr;
} catch (const std::system_error&) {
  return nullptr;  // there is no thread to spare
}

Mapping::~Mapping() {
  const LeaseLock lock;
  if (lock.all.held.erase(this) != 0) fcntl(file_->descriptor_, F_SETLEASE, F_UNLCK);
  if (start_ != nullptr) munmap(start_, size_);
}

void Mapping::watch_leases() {
  sigset_t awaited;
  sigemptyset(&awaited);
  sigaddset(&awaited, lease_signal);
  for (int signal = 0; sigwait(&awaited, &signal) == 0;) {
    const LeaseLock lock;
    for (Mapping* mapping : lock.all.held) {
      if (mapping->start_ != nullptr && !mapping->is_copied_ &&
          fcntl(mapping->file_->descriptor_, F_GETLEASE) != F_RDLCK) {
        mapping->leave_file();
      }
    }
  }
}

void Mapping::leave_file() {
  void* copy = fresh_pages(size_);
  if (copy == nullptr) return;
  std::memcpy(copy, start_, size_);
  is_copied_ = replace_pages(start_, copy, size_);
  if (is_copied_) fcntl(file_->descriptor_, F_SETLEASE, F_UNLCK);
}

void Mapping::rest(const void* data, std::size_t bytes) const noexcept {
  const auto page = static_cast<std::size_t>(getpagesize());
  const std::size_t first = (static_cast<const char*>(data) - start_) / page * page;
  const LeaseLock lock;
  if (!is_copied_) madvise(start_ + first, bytes, MADV_DONTNEED);
}

Tensor Mapping::tensor(std::uint64_t offset, const Spec& spec) const {
  return tensor_on(shared_from_this(), start_ + offset, spec);
}

void Mapping::read(std::uint64_t offset, void* destination, std::size_t bytes) const {
  const LeaseLock lock;
  is_copied_ ? void(std::memcpy(destination, start_ + offset, bytes))
             : file_->read(offset, destination, bytes);
}

}  // namespace reel::detail
