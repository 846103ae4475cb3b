#include <reel/coordinator.hpp>

#include <deque>
#include <thread>

#include <reel/collection.hpp>

#include "base/kept_error.hpp"
#include "cpu/thread_count.hpp"
#include "data/queue_contents.hpp"
#include "state/variable.hpp"
#include "trace/session/restoring.hpp"
#include "trace/session/session_state.hpp"

namespace reel::data {

using namespace detail;

struct Coordinator::State {
  // A queue in one session.
  struct Filled {
    Filled(Tensor given, std::size_t threads) : handle(std::move(given)), threads_left(threads) {}

    Tensor handle;
    std::atomic<std::size_t> threads_left;

    QueueContents& contents() const { return object_in<QueueContents>(*body(handle).slot); }
  };

  void stop(const std::exception_ptr& reason) {
    const std::lock_guard lock(mutex);
    stopped = true;
    if (!error) {
      error = reason;
    }
    for (const Filled& queue : queues) {
      queue.contents().close(error);
    }
  }

  void fill(Filled& queue, const Session& session, const Operation& enqueue) {
    // It may wait on a queue that no runner closes, and for longer than the session's timeout.
    const Interruption heeded(stopped, std::nullopt);
    const RunOptions patiently{std::chrono::milliseconds::max()};
    try {
      while (!stopped) {
        session.run(enqueue, {}, patiently);
      }
    } catch (const OutOfRange&) {  // NOLINT(bugprone-empty-catch): its input has ended
    } catch (const Cancelled&) {   // NOLINT(bugprone-empty-catch): its queue or session was closed
    } catch (...) {
      if (!Access::state(session)->is_closed()) {
        stop(std::current_exception());
      }
    }
    if (--queue.threads_left == 0) {
      queue.contents().close();
    }
  }

  std::mutex mutex;
  std::atomic<bool> stopped = false;
  std::exception_ptr error;
  std::deque<Filled> queues;
  std::vector<std::jthread> threads;
  int made_in = fork_generation.load();
};

// A forked child has none of the threads, so it can neither join them nor trust their lock.
Coordinator::State& Coordinator::own_state() {
  if (state_->made_in != fork_generation.load()) {
    auto fresh = std::make_unique<State>();
    fresh->stopped = state_->stopped.load();
    [[maybe_unused]] const State* abandoned = std::exchange(state_, std::move(fresh)).release();
  }
  return *state_;
}

Coordinator::Coordinator() : state_(std::make_unique<State>()) {}

Coordinator::~Coordinator() {
  own_state().stop(nullptr);
  state_->threads.clear();
}

int Coordinator::start_queue_runners(const Session& session) {
  const Scope its_collections = session.graph().as_default();
  const std::lock_guard lock(own_state().mutex);
  if (state_->stopped) {
    fail<FailedPrecondition>("start_queue_runners: this coordinator has stopped");
  }
  // All count as started first, since one runner's input may be another's queue.
  std::vector<std::pair<State::Filled*, Operation>> jobs;
  for (const auto& [queue, enqueues] : get_collection<QueueRunner>(keys::queue_runners)) {
    const Tensor handle = live_handle(&session, handle_of(Access::state(queue)->resource));
    State::Filled& filled = state_->queues.emplace_back(handle, enqueues.size());
    filled.contents().runner_started_in = fork_generation.load();
    for (const Operation& enqueue : enqueues) {
      jobs.emplace_back(&filled, enqueue);
    }
  }
  for (const auto& job : jobs) {
    state_->threads.emplace_back([state = state_.get(), session, job] {
      detail::host::unbind_thread();
      state->fill(*job.first, session, job.second);
    });
  }
  return static_cast<int>(jobs.size());
}

void Coordinator::request_stop(const std::exception_ptr& error) {
  try {
    if (error) {
      std::rethrow_exception(error);
    }
    own_state().stop(nullptr);
  } catch (const OutOfRange&) {
    own_state().stop(nullptr);
  } catch (...) {
    own_state().stop(error);
  }
}

bool Coordinator::should_stop() const { return state_->stopped; }

void Coordinator::join() {
  own_state().stop(nullptr);
  state_->threads.clear();
  const std::lock_guard lock(state_->mutex);
  if (state_->error) {
    throw_kept(state_->error);
  }
}

}  // namespace reel::data
