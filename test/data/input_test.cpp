#include <set>
#include <thread>

#include "trace/in_graph.hpp"

namespace reel::test {
namespace {

using data::Dataset;
using Batches = std::vector<std::vector<std::int64_t>>;

Batches batches_of(const Dataset& dataset) {
  Batches batches;
  for (const data::Element& element : dataset) {
    batches.push_back(element[0].to_vector<std::int64_t>());
  }
  return batches;
}

data::Element failing_at_two(const data::Element& element) {
  assert_that(element[0] != 2, "bad example");
  return element;
}

const RunOptions briefly{std::chrono::milliseconds(20)};

}  // namespace

TEST_CASE("datasets repeat, batch, pad, filter and shuffle") {
  CHECK(batches_of(Dataset::range(3).repeat(2).batch(2)) == Batches{{0, 1}, {2, 0}, {1, 2}});
  CHECK(batches_of(Dataset::range(3).batch(2).repeat(2)) == Batches{{0, 1}, {2}, {0, 1}, {2}});
  CHECK(batches_of(Dataset::range(3).batch(2, {.drop_remainder = true})) == Batches{{0, 1}});
  CHECK(batches_of(Dataset::range(0).repeat()).empty());
  CHECK(batches_of(Dataset::range(2)
                       .repeat()
                       .filter([](const auto& e) { return number(e[0]) > 0; })
                       .take(2)) == Batches{{1}, {1}});
  const Dataset ragged =
      Dataset::range(3).map([](const data::Element& e) { return data::Element{arange(e[0]) + 1}; });
  CHECK(batches_of(ragged.batch(3, {.pad = true})) == Batches{{0, 0, 1, 0, 1, 2}});
  CHECK(refuses([&] { batches_of(ragged.batch(3)); }, "Dataset::batch"));
  CHECK(refuses([] { Dataset::slices({ones({2}), ones({3})}); }, "the same number of rows"));

  const Batches epochs = batches_of(Dataset::range(20).shuffle(20).repeat(2).batch(20));
  CHECK(epochs.at(0) != epochs.at(1));
  for (const auto& epoch : epochs) {
    CHECK(near(sort(tensor(epoch)), arange(20)));
  }
}

TEST_CASE_METHOD(InGraph,
                 "an iterator waits for its initializer, and advances once for each get_next") {
  const Tensor count = placeholder(int64, {});
  const Dataset pairs = Dataset::range(count)
                            .map([](const data::Element& e) { return data::Element{e[0] * 1}; })
                            .batch(2);
  CHECK(refuses([&] { data::Iterator{pairs}; }, "must be initializable"));
  const data::Iterator iterator(pairs, {.initializable = true});
  const Tensor next = iterator.get_next()[0];
  const Tensor other = iterator.get_next()[0];
  CHECK(next.shape() == Shape{unknown});
  CHECK(refuses<FailedPrecondition>([&] { session.run(next); }, "run its initializer"));
  session.run(iterator.initializer(), {{count, tensor(5)}});
  CHECK(near(session.run(next + next), tensor({0, 2})));
  CHECK(near(session.run(concat({next, other})), tensor({2, 3, 4})));
  for (int i = 0; i < 2; ++i) {
    CHECK(refuses<OutOfRange>([&] { session.run(next); }, "after 3 elements"));
  }
  session.run(iterator.initializer(), {{count, tensor(1)}});
  CHECK(near(session.run(next), tensor({0})));
  CHECK(refuses<FailedPrecondition>([&] { Session(graph).run(next); }, "run its initializer"));
}

TEST_CASE_METHOD(InGraph, "record files are read in the order of a fed list") {
  const Folder folder;
  RecordWriter(folder / "a").write("first");
  RecordWriter(folder / "b").write("second");
  CHECK(read_file(folder / "a").size() == 16 + 5);
  const Tensor paths = placeholder(DType::string, {unknown});
  const data::Iterator iterator(Dataset::records(paths).batch(5), {.initializable = true});
  session.run(iterator.initializer(), {{paths, string_tensor({folder / "b", folder / "a"}, {2})}});
  CHECK(strings_of(session.run(iterator.get_next()[0])) == Names{"second", "first"});
}

TEST_CASE("a restored iterator goes on with the same shuffles and noise", "[threads]") {
  const Folder folder;
  const Dataset noisy = Dataset::range(6)
                            .shuffle(6)
                            .repeat()
                            .map([](const data::Element& e) {
                              return data::Element{cast(e[0], float32) + random::uniform({})};
                            })
                            .batch(4)
                            .prefetch(2);
  Tensors after;
  for (const bool resumes : {false, true}) {
    const InStore opened;
    const data::Iterator iterator(noisy, {.saved = true});
    const auto next = trace([&] { return iterator.get_next()[0]; });
    next();
    if (resumes) {
      Saver().restore(folder.path());
    } else {
      next();
      Saver().save(folder / "m");
    }
    after.push_back(next());
  }
  CHECK(same(after[0], after[1]));
}

TEST_CASE("an error of the user's own kind keeps it across a thread", "[threads]") {
  struct Own : InvalidArgument {
    using InvalidArgument::InvalidArgument;
  };
  const auto fails = [](const data::Element&) -> data::Element { throw Own("own"); };
  CHECK_THROWS_AS(data::Iterator(Dataset::range(1).map(fails).prefetch(1)).get_next(), Own);
}

TEST_CASE("a prefetching thread's error comes in its turn", "[threads]") {
  const data::Iterator iterator(Dataset::range(9).map(failing_at_two).prefetch(4));
  for (const int expected : {0, 1}) {
    CHECK(near(iterator.get_next()[0], expected));
  }
  CHECK(refuses([&] { iterator.get_next(); }, "bad example"));
  CHECK(near(iterator.get_next()[0], 3));
}

TEST_CASE_METHOD(InGraph,
                 "a queue blocks when it is full or empty, and loses nothing when it is closed",
                 "[threads]") {
  const data::Queue queue(3, {{int32, {}}});
  const Tensor one = queue.dequeue()[0];
  CHECK(refuses<DeadlineExceeded>([&] { session.run(one, {}, briefly); }, "timeout"));
  session.run(queue.enqueue_many({tensor({1, 2, 3})}));
  CHECK(refuses<DeadlineExceeded>([&] { session.run(queue.enqueue({tensor(4)}), {}, briefly); },
                                  "timeout"));
  CHECK(near(stack(session.run({one, one})), tensor({1, 1})));
  CHECK(near(Session(graph).run(queue.size()), 0));
  session.run(queue.close());
  CHECK(refuses<Cancelled>([&] { session.run(queue.enqueue({tensor(4)})); }, "is closed"));
  CHECK(refuses<OutOfRange>([&] { session.run(queue.dequeue_many(3)); }, "2 of the 3"));
  CHECK(near(session.run(queue.dequeue_up_to(3))[0], tensor({2, 3})));
  CHECK(refuses<OutOfRange>([&] { session.run(one); }, "is closed"));
  CHECK(refuses([&] { queue.enqueue({tensor(1.F)}); }, "must be int32[]"));
}

TEST_CASE("an eager queue gives a batch that is larger than its capacity", "[threads]") {
  const data::Queue queue(2, {{int32, {}}});
  const std::jthread producer([&] { queue.enqueue_many({arange(7)}); });
  CHECK(near(queue.dequeue_many(7)[0], arange(7)));
}

TEST_CASE_METHOD(InGraph, "runners fill queues for one epoch", "[threads]") {
  CHECK(data::Coordinator().start_queue_runners(session) == 0);
  const bool smaller = GENERATE(false, true);
  const Tensor batch = data::queued_batch(
      data::slice_input_producer({arange(5)}, {.epochs = 1, .shuffle = false}), 2, {!smaller})[0];
  CHECK(batch.shape() == Shape{smaller ? unknown : 2});
  CHECK(refuses<FailedPrecondition>([&] { session.run(batch); }, "start_queue_runners"));
  session.run(local_variables_initializer());
  data::Coordinator coordinator;
  CHECK(coordinator.start_queue_runners(session) == 2);
  CHECK(near(session.run(batch), tensor({0, 1})));
  CHECK(near(session.run(batch), tensor({2, 3})));
  if (smaller) {
    CHECK(near(session.run(batch), tensor({4})));
  }
  CHECK(refuses<OutOfRange>([&] { session.run(batch); }, "is closed"));
  coordinator.join();
  CHECK(coordinator.should_stop());
}

TEST_CASE_METHOD(InGraph, "a runner's error reaches the consumer and the join", "[threads]") {
  const Tensor batch =
      data::queued_batch(data::slice_input_producer({arange(5)}, {.epochs = 1}), 2)[0];
  data::Coordinator coordinator;
  coordinator.start_queue_runners(session);
  CHECK(refuses<FailedPrecondition>([&] { session.run(batch); }, "epochs\" is not initialized"));
  CHECK(refuses<FailedPrecondition>([&] { coordinator.join(); }, "epochs\" is not initialized"));
}

TEST_CASE_METHOD(InGraph, "endless runners end with their coordinator or their session",
                 "[threads]") {
  const Tensor row = data::slice_input_producer({arange(5)})[0];
  {
    data::Coordinator ending;
    ending.start_queue_runners(session);
    CHECK(number(session.run(row)) < 5);
  }
  const Session closing(graph);
  data::Coordinator coordinator;
  coordinator.start_queue_runners(closing);
  closing.close();
  CHECK_NOTHROW(coordinator.join());
}

TEST_CASE("a coordinator throws its first error, and takes OutOfRange for a clean stop") {
  data::Coordinator coordinator;
  coordinator.request_stop(std::make_exception_ptr(OutOfRange("done")));
  CHECK(coordinator.should_stop());
  coordinator.join();
  for (const char* text : {"first", "second"}) {
    coordinator.request_stop(std::make_exception_ptr(NotFound(text)));
  }
  CHECK(refuses<NotFound>([&] { coordinator.join(); }, "first"));
}

TEST_CASE_METHOD(InGraph, "a runner waits longer than the session's timeout, but not past a stop",
                 "[threads]") {
  const data::Queue by_hand(1, {{int32, {}}});
  const Tensor batch = data::queued_batch(by_hand.dequeue(), 1)[0];
  const Operation feed = by_hand.enqueue({tensor(7)});
  const RunOptions patiently{std::chrono::hours(1)};
  const Session hasty(graph, {.timeout = std::chrono::milliseconds(1)});
  data::Coordinator coordinator;
  coordinator.start_queue_runners(hasty);
  CHECK(refuses<DeadlineExceeded>([&] { hasty.run(batch, {}, briefly); }, "20 ms"));
  hasty.run(feed, {}, patiently);
  CHECK(near(hasty.run(batch, {}, patiently), tensor({7})));
  coordinator.join();
}

TEST_CASE("a counted repeat goes on after an empty pass") {
  int calls = 0;
  CHECK(
      batches_of(Dataset::range(1).filter([&](const auto&) { return ++calls % 2 == 0; }).repeat(4))
          .size() == 2);
}

TEST_CASE_METHOD(InGraph, "a copy takes its own element from the same queue") {
  const data::Queue queue(2, {{int32, {}}});
  const Tensor doubled = queue.dequeue()[0] * 2;
  const Tensor copy = copy_with_swaps({doubled})[0];
  session.run(queue.enqueue_many({tensor({1, 2})}));
  const RunOptions patiently{std::chrono::seconds(10)};
  CHECK(near(stack(session.run({doubled, copy}, {}, patiently)), tensor({2, 4})));
  CHECK(near(session.run(queue.size()), 0));
}

TEST_CASE_METHOD(InGraph, "a map that needs values may give results of any length") {
  const auto count_to = [](const data::Element& e) {
    return data::Element{arange(e[0].item<std::int64_t>())};
  };
  const Tensor next =
      data::Iterator(Dataset::range(3).map(count_to, {.like = {zeros({1}, int64)}, .ragged = true}))
          .get_next()[0];
  session.initialize_remaining();
  CHECK(next.shape() == Shape{unknown});
  for (const int length : {0, 1, 2}) CHECK(session.run(next).size() == length);
}

TEST_CASE_METHOD(InGraph, "a runner of one's own fills a queue, and a last batch may be smaller") {
  const data::Queue queue(2, {{int64, {}}});
  const data::Iterator numbers(Dataset::range(3));
  data::add_queue_runner({.queue = queue, .enqueues = {queue.enqueue(numbers.get_next())}});
  const Tensor batch = data::queued_batch(queue.dequeue(), 2, {.drop_remainder = false})[0];
  session.initialize_remaining();
  data::Coordinator coordinator;
  coordinator.start_queue_runners(session);
  CHECK(near(session.run(batch), tensor({0, 1})));
  CHECK(near(session.run(batch), tensor({2})));
  CHECK_THROWS_AS(session.run(batch), OutOfRange);
}

}  // namespace reel::test
