#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <reel/dataset.hpp>

#pragma GCC visibility push(default)
namespace reel::detail {
struct QueueRecipe;
}

namespace reel::data {

/// What one part of a queue's elements is.
struct QueuePart {
  DType dtype;                 ///< Its type.
  Shape shape = Shape::any();  ///< What is known of its shape.
};

/// Elements on their way between threads, first in and first out: eagerly one queue, and in a graph
/// one for each session. Its members are ops. A run's timeout, closing its session or an interrupt
/// ends a wait.
class Queue {
 public:
  /// An empty one that holds up to `capacity` elements.
  Queue(std::int64_t capacity, std::vector<QueuePart> parts, std::string_view name = "fifo_queue");

  /// Adds an element, and waits for room if need be. Once it is closed, this is Cancelled.
  Operation enqueue(const Element& element) const;
  /// The same for each of the rows of `rows`.
  Operation enqueue_many(const Element& rows) const;

  /// Takes an element, and waits for one if need be. Once it is closed and empty, this is
  /// OutOfRange, or the error that stopped its runner.
  Element dequeue() const;
  /// The same for `count` elements, stacked. If it is closed with fewer, they stay.
  Element dequeue_many(std::int64_t count) const;
  /// The same, but a closed queue gives what it has.
  Element dequeue_up_to(std::int64_t count) const;

  /// The number of elements, as an int64 scalar.
  Tensor size() const;
  /// From then on nothing is added.
  Operation close() const;

 private:
  friend struct detail::Access;
  std::shared_ptr<detail::QueueRecipe> state_;
};

/// Operations that fill a queue, each to be run over and over by a thread.
struct QueueRunner {
  Queue queue;                      ///< It is closed when they have all ended.
  std::vector<Operation> enqueues;  ///< OutOfRange ends one.
};

/// Adds `runner` to the graph's `keys::queue_runners`. A wait on its queue is then an error unless
/// a Coordinator has started it.
void add_queue_runner(const QueueRunner& runner);

/// Options of `slice_input_producer`.
struct InputProducerOptions {
  std::optional<std::int64_t> epochs{};  ///< By default there is no end.
  bool shuffle = true;                   ///< In another order each epoch.
  std::int64_t capacity = 32;            ///< Of its queue.
};

/// One row of `tensors` at a time, from a queue with a runner. It counts epochs in a local
/// variable.
Element slice_input_producer(const std::vector<Tensor>& tensors,
                             const InputProducerOptions& options = {});

/// Options of `queued_batch`.
struct QueuedBatchOptions {
  bool drop_remainder = true;  ///< Leave a smaller last batch out, so that all have one size.
  int threads = 1;             ///< How many compute elements.
  std::int64_t capacity = 32;  ///< Of its queue.
};

/// `size` values of `element`, stacked, from a queue with a runner.
Element queued_batch(const Element& element, std::int64_t size,
                     const QueuedBatchOptions& options = {});

}  // namespace reel::data
#pragma GCC visibility pop
