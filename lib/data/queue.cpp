#include <algorithm>
#include <filesystem>

#include <reel/collection.hpp>
#include <reel/random.hpp>
#include <reel/scope.hpp>

#include "base/kept_error.hpp"
#include "base/settings.hpp"
#include "data/queue_contents.hpp"
#include "ops/all.hpp"

namespace reel::data {

using namespace detail;

namespace {

void require_parts(const std::vector<QueuePart>& parts, const Element& element, bool in_rows) {
  if (element.size() != parts.size()) {
    fail("the queue's elements have {} parts, got {}", parts.size(), element.size());
  }
  if (in_rows) {
    common_rows(element);
  }
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const Shape shape = in_rows ? with_first(unknown, parts[i].shape) : parts[i].shape;
    if (element[i].dtype() != parts[i].dtype || !element[i].shape().compatible_with(shape)) {
      fail("part {} must be {}, got {}", i, describe(parts[i].dtype, shape), describe(element[i]));
    }
  }
}

bool is_only_thread() {
  std::error_code unreadable;
  return std::distance(std::filesystem::directory_iterator("/proc/self/task", unreadable), {}) == 1;
}

// A forked child has a copy of the queue, but none of the threads at its other end.
template <class Condition>
void wait_on(const Slot& slot, int made_in, QueueContents& contents, Monitor::Lock& lock,
             const Condition& holds) {
  contents.monitor.wait(lock, [&] {
    if (contents.closed || holds()) {
      return true;
    }
    if (made_in != fork_generation.load() && !Interruption::has_deadline() && is_only_thread()) {
      fail<FailedPrecondition>(
          "this forked child would wait for ever on its copy of the queue \"{}\"; start the thread "
          "that serves it in the child",
          slot.name);
    }
    return false;
  });
}

Operation put(const char* function, const QueueRecipe& queue, const Element& given, bool in_rows) {
  with_errors_named(function, [&] { require_parts(queue.parts, given, in_rows); });
  return apply_on_host(
      function, queue.resource, given, {{boolean, {}}},
      [capacity = queue.capacity, parts = queue.parts, made_in = queue.made_in, in_rows](
          Slot& slot, const Element& values) {
        require_parts(parts, values, in_rows);
        auto& contents = object_in<QueueContents>(slot);
        for (std::int64_t row = 0, rows = in_rows ? common_rows(values) : 1; row < rows; ++row) {
          Element element = in_rows ? row_of(values, row) : values;
          Monitor::Lock lock = contents.monitor.lock();
          wait_on(slot, made_in, contents, lock, [&] {
            return std::ssize(contents.elements) < std::max(capacity, contents.wanted);
          });
          if (contents.closed) {
            fail<Cancelled>("the queue \"{}\" is closed", slot.name);
          }
          contents.elements.push_back(std::move(element));
          contents.monitor.notify();
        }
        return Element{tensor(true)};
      })[0];
}

// Between `least` and `count` elements, once there are `count` or the queue is closed.
std::vector<Element> wait_and_take(Slot& slot, std::int64_t count, std::int64_t least,
                                   bool has_runner, int made_in) {
  auto& contents = object_in<QueueContents>(slot);
  Monitor::Lock lock = contents.monitor.lock();
  const auto has_enough = [&] { return std::ssize(contents.elements) >= count; };
  if (!contents.closed && !has_enough() && has_runner &&
      contents.runner_started_in != fork_generation.load()) {
    fail<FailedPrecondition>(
        "nothing in this process fills the queue \"{}\"; call Coordinator::start_queue_runners "
        "first",
        slot.name);
  }
  contents.wanted += count;  // first, since the deleter also runs if its owner cannot be made
  const std::shared_ptr<void> waiting(nullptr, [&](void*) { contents.wanted -= count; });
  contents.monitor.notify();
  wait_on(slot, made_in, contents, lock, has_enough);

  const std::int64_t size = std::min<std::int64_t>(count, std::ssize(contents.elements));
  if (size < least && contents.error) {
    throw_kept(contents.error);
  }
  if (size < least) {
    fail<OutOfRange>("the queue \"{}\" is closed, with {} of the {} elements asked for", slot.name,
                     size, count);
  }
  std::vector<Element> taken(contents.elements.begin(), contents.elements.begin() + size);
  contents.elements.erase(contents.elements.begin(), contents.elements.begin() + size);
  contents.monitor.notify();
  return taken;
}

// With no `rows`, one element as it is.
Element take(const char* function, const QueueRecipe& queue, std::int64_t count,
             std::optional<std::int64_t> rows) {
  positive_count(count, "the count of elements to dequeue");
  std::vector<Spec> specs;
  specs.reserve(queue.parts.size());
  for (const auto& [dtype, shape] : queue.parts) {
    specs.push_back({dtype, rows ? with_first(*rows, shape) : shape});
  }
  return apply_on_host(
      function, queue.resource, {}, specs,
      [=, has_runner = queue.has_runner, made_in = queue.made_in](Slot& slot, const Element&) {
        const std::vector<Element> taken =
            wait_and_take(slot, count, rows == unknown ? 1 : count, *has_runner, made_in);
        return rows ? stacked(taken) : taken[0];
      });
}

Queue queue_for(const Element& like, std::int64_t capacity, bool in_rows) {
  std::vector<QueuePart> parts;
  for (const Tensor& part : like) {
    parts.push_back({part.dtype(), in_rows ? without_first(part.shape()) : part.shape()});
  }
  return {capacity, parts};
}

}  // namespace

Queue::Queue(std::int64_t capacity, std::vector<QueuePart> parts, std::string_view name) {
  positive_count(capacity, "Queue: the capacity");
  positive_count(std::ssize(parts), "Queue: the number of parts");
  state_ = std::make_shared<QueueRecipe>(QueueRecipe{
      capacity, std::move(parts), make_resource(std::string(name), [] { return tensor(0); })});
}

Operation Queue::enqueue(const Element& element) const {
  return put("enqueue", *state_, element, false);
}
Operation Queue::enqueue_many(const Element& rows) const {
  return put("enqueue_many", *state_, rows, true);
}
Element Queue::dequeue() const { return take("dequeue", *state_, 1, std::nullopt); }
Element Queue::dequeue_many(std::int64_t count) const {
  return take("dequeue_many", *state_, count, count);
}
Element Queue::dequeue_up_to(std::int64_t count) const {
  return take("dequeue_up_to", *state_, count, unknown);
}

Tensor Queue::size() const {
  return apply_on_host("Queue::size", state_->resource, {}, {{int64, {}}},
                       [](Slot& slot, const Element&) {
                         auto& contents = object_in<QueueContents>(slot);
                         Monitor::Lock lock = contents.monitor.lock();
                         const std::int64_t count = std::ssize(contents.elements);
                         lock.unlock();
                         return Element{tensor(count, int64)};
                       })[0];
}

Operation Queue::close() const {
  return apply_on_host("Queue::close", state_->resource, {}, {{boolean, {}}},
                       [](Slot& slot, const Element&) {
                         object_in<QueueContents>(slot).close();
                         return Element{tensor(true)};
                       })[0];
}

void add_queue_runner(const QueueRunner& runner) {
  if (runner.enqueues.empty() || !std::ranges::all_of(runner.enqueues, &Operation::defined)) {
    fail("add_queue_runner: needs operations of a graph; in eager code, use Dataset::prefetch");
  }
  *Access::state(runner.queue)->has_runner = true;
  add_to_collection(keys::queue_runners, runner);
}

Element slice_input_producer(const std::vector<Tensor>& tensors,
                             const InputProducerOptions& options) {
  const NameScope scope("input_producer");
  if (with_errors_named("slice_input_producer", [&] { return common_rows(tensors); }) == 0) {
    fail("slice_input_producer: there are no rows");
  }
  const Tensor rows = extent_of(tensors[0], 0);
  Tensor order = options.shuffle ? random::permutation(rows) : arange(rows);
  if (options.epochs) {
    const Variable epochs(tensor(0, int64), {.name = "limit_epochs/epochs",
                                             .collections = {{keys::local_variables}}});
    order = apply_on_host(
        "slice_input_producer", epochs, {order, epochs.assign_add(1)}, {{int64, order.shape()}},
        [limit = positive_count(*options.epochs, "slice_input_producer: the epochs")](
            Slot&, const Element& in) {
          if (in[1].item<std::int64_t>() > limit) {
            fail<OutOfRange>("all {} epochs are done", limit);
          }
          return Element{in[0]};
        })[0];
  }
  Element ordered;
  for (const Tensor& each : tensors) {
    ordered.push_back(gather(each, order));
  }
  const Queue queue = queue_for(ordered, options.capacity, true);
  add_queue_runner({queue, {queue.enqueue_many(ordered)}});
  return queue.dequeue();
}

Element queued_batch(const Element& element, std::int64_t size, const QueuedBatchOptions& options) {
  const NameScope scope("batch");
  const Queue queue = queue_for(element, options.capacity, false);
  add_queue_runner({queue, std::vector(positive_count(options.threads, "queued_batch: the threads"),
                                       queue.enqueue(element))});
  return options.drop_remainder ? queue.dequeue_many(size) : queue.dequeue_up_to(size);
}

}  // namespace reel::data
