#include <deque>
#include <thread>

#include "core/kept_error.hpp"
#include "cpu/thread_count.hpp"
#include "data/dataset_recipe.hpp"

namespace reel::detail {
namespace {

class Prefetcher {
 public:
  Prefetcher(Stream source, std::int64_t count) : source_(std::move(source)), capacity_(count) {}
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;

  ~Prefetcher() {
    const std::lock_guard lock(mutex_);
    stopped_ = true;
    changed_.notify_all();
  }

  std::optional<data::Element> next() {
    std::unique_lock lock(mutex_);
    wait_until(changed_, lock, [&] { return !ready_.empty() || ended_; });
    if (ready_.empty()) {
      if (error_) {
        throw_kept(error_);
      }
      return std::nullopt;
    }
    data::Element element = std::move(ready_.front());
    ready_.pop_front();
    changed_.notify_all();
    return element;
  }

 private:
  void produce() {
    host::unbind_thread();
    const Interruption heeded(stopped_, std::nullopt);
    std::exception_ptr error;
    try {
      while (std::optional<data::Element> element = source_()) {
        std::unique_lock lock(mutex_);
        ready_.push_back(std::move(*element));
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

  Stream source_;
  std::int64_t capacity_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<data::Element> ready_;
  std::exception_ptr error_;
  bool ended_ = false;
  std::atomic<bool> stopped_ = false;
  std::jthread thread_{[this] { produce(); }};  // last, so that it is joined first
};

}  // namespace

Stream prefetched(Stream source, std::int64_t count) {
  return
      [shared = std::make_shared<Prefetcher>(std::move(source), count)] { return shared->next(); };
}

}  // namespace reel::detail
