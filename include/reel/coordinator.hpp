#pragma once

#include <exception>
#include <memory>

#include <reel/queue.hpp>
#include <reel/session.hpp>

#pragma GCC visibility push(default)
namespace reel::data {

/// Starts and stops the threads that fill queues. Its destructor stops and joins them.
class Coordinator {
 public:
  Coordinator();
  Coordinator(const Coordinator&) = delete;
  Coordinator& operator=(const Coordinator&) = delete;
  ~Coordinator();

  /// Starts the runners of the session's graph, and tells how many threads that took. They keep the
  /// session alive, and end if it is closed.
  int start_queue_runners(const Session& session);

  /// Closes the runners' queues, which ends their threads. Any thread may call it.
  void request_stop(const std::exception_ptr& error = nullptr);
  /// Whether that was asked for, or a runner has failed.
  bool should_stop() const;

  /// Stops the threads and waits for them. It throws the first error, unless that was OutOfRange.
  void join();

 private:
  struct State;
  State& own_state();

  std::unique_ptr<State> state_;
};

}  // namespace reel::data
#pragma GCC visibility pop
