#include <deque>
#include <thread>

#include "core/interruption.hpp"
#include "cpu/thread_count.hpp"
#include "data/monitor.hpp"
#include "data/stream.hpp"

namespace reel::detail {
namespace {

class PrefetchStream final : public Stream {
 public:
  PrefetchStream(StreamPtr source, std::int64_t count)
      : source_(std::move(source)), capacity_(count) {}
  PrefetchStream(const PrefetchStream&) = delete;
  PrefetchStream& operator=(const PrefetchStream&) = delete;

  ~PrefetchStream() override {
    const std::lock_guard lock(mutex_);
    stopped_ = true;
    changed_.notify_all();
  }

  // The thread starts with the first element that is wanted, so a resume goes past it.
  std::optional<Item> next(Work work) override {
    if (!thread_.joinable()) {
      if (work == Work::deferred) {
        return source_->next(work);
      }
      thread_ = std::jthread([this] { produce(); });
    }
    std::unique_lock lock(mutex_);
    wait_until(changed_, lock, [&] { return !ready_.empty() || ended_; });
    if (ready_.empty()) {
      if (error_) {
        throw_kept(error_);
      }
      return std::nullopt;
    }
    Item item = std::move(ready_.front());
    ready_.pop_front();
    changed_.notify_all();
    return item;
  }

  Skipped skip(std::int64_t count) override {
    return thread_.joinable() ? discard(count, Work::now) : source_->skip(count);
  }

  bool lost_nothing() const override {
    const std::lock_guard lock(mutex_);
    return thread_.joinable() && !error_;
  }

 private:
  void produce() {
    host::unbind_thread();
    const Interruption heeded(stopped_, std::nullopt);
    std::exception_ptr error;
    try {
      while (std::optional<Item> given = source_->next(Work::now)) {
        Item item = std::move(*given).settled();
        std::unique_lock lock(mutex_);
        ready_.push_back(std::move(item));
        changed_.notify_all();
        changed_.wait(lock, [&] { return stopped_ || std::ssize(ready_) < capacity_; });
        if (stopped_) {
          break;
        }
      }
    } catch (...) {
      error = std::current_exception();
    }
    const std::lock_guard lock(mutex_);
    error_ = std::move(error);
    ended_ = true;
    changed_.notify_all();
  }

  StreamPtr source_;
  std::int64_t capacity_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Item> ready_;
  std::exception_ptr error_;  // what stopped the thread; a bad element does not
  bool ended_ = false;
  std::atomic<bool> stopped_ = false;
  std::jthread thread_;  // last, so that it is joined first
};

}  // namespace

StreamPtr prefetched(StreamPtr source, std::int64_t count) {
  return std::make_unique<PrefetchStream>(std::move(source), count);
}

}  // namespace reel::detail
