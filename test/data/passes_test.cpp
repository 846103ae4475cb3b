// Orders of epochs, resuming, bad elements, interrupts and forks.
#include <atomic>
#include <random>
#include <set>
#include <thread>

#include "trace/in_graph.hpp"

namespace reel::test {
namespace {

using data::Dataset;
using data::Element;
using Drawn = std::vector<std::int64_t>;

constexpr std::int64_t bad_mark = -1;

// The elements of up to `count` calls, run together, with a mark for each that was bad.
Drawn drawn_by(const std::function<Tensor()>& next, std::int64_t count = INT64_MAX) {
  Drawn all;
  for (std::int64_t i = 0; i < count; ++i) {
    try {
      std::ranges::copy(next().to_vector<std::int64_t>(), std::back_inserter(all));
    } catch (const DataLoss&) {
      all.push_back(bad_mark);
    } catch (const OutOfRange&) {
      break;
    }
  }
  return all;
}

Drawn drawn_from(const data::Iterator& iterator, std::int64_t count = INT64_MAX) {
  return drawn_by([&] { return iterator.get_next()[0]; }, count);
}

Drawn looped_over(const Dataset& dataset) {
  Drawn all;
  for (const Element& element : dataset) all.push_back(element[0].item<std::int64_t>());
  return all;
}

Dataset spoiled_at(const Dataset& dataset, std::int64_t bad) {
  return dataset.map([bad](const Element& element) {
    if (element[0].item<std::int64_t>() == bad) throw DataLoss("spoiled");
    return element;
  });
}

// Any stage but a batch, which would change the shapes.
Dataset with_random_stage(const Dataset& before, std::mt19937& choices) {
  const auto below = [&](int bound) { return static_cast<int>(choices() % bound); };
  switch (below(8)) {
    case 0:
      return before.map(
          [](const Element& e) { return Element{e[0] + random::integers({}, 0, 4)}; });
    case 1: return before.filter([](const Element&) { return number(random::uniform({})) < 0.8; });
    case 2: return before.shuffle(1 + below(9));
    case 3: return before.repeat(1 + below(4));
    case 4: return before.take(5 + below(30));
    case 5: return before.shard(2, below(2), {.drop_remainder = below(2) == 0});
    case 6: return before.prefetch(1 + below(3));
    default: return spoiled_at(before, below(12));
  }
}

}  // namespace

TEST_CASE_METHOD(InStore, "each epoch has a new order, and a seed repeats them all") {
  const auto epochs = [] {
    random::seed(11);
    std::vector<Drawn> orders(3);
    for (Drawn& order : orders) order = drawn_from(data::Iterator(Dataset::range(15).shuffle(15)));
    return orders;
  };
  const std::vector<Drawn> orders = epochs();
  CHECK(std::set(orders.begin(), orders.end()).size() == 3);
  CHECK(epochs() == orders);

  const Dataset shuffled = Dataset::range(15).shuffle(15);
  const Tensor saved = random::state();
  const Drawn fourth = drawn_from(data::Iterator(shuffled));
  random::set_state(saved);
  CHECK(drawn_from(data::Iterator(shuffled)) == fourth);
}

TEST_CASE("a graph's iterators differ in order, and so do its sessions unless it has a seed") {
  const bool is_seeded = GENERATE(false, true);
  const bool is_saved = GENERATE(false, true);
  const Graph graph;
  const Scope scope = graph.as_default();
  if (is_seeded) random::seed(12);
  const Dataset whole = Dataset::range(18).shuffle(18).batch(18);
  const data::Iterator first(whole, {.saved = is_saved});
  const Tensors next{first.get_next()[0], data::Iterator(whole).get_next()[0]};
  const Operation again = first.initializer();
  const Operation start = global_variables_initializer();
  const auto orders = [&] {
    const Session session(graph);
    session.run(start);
    Tensors all = session.run(next);
    session.run(again);
    all.push_back(session.run(next[0]));
    return all;
  };
  const Tensors one = orders();
  CHECK_FALSE(same(one[0], one[1]));
  CHECK_FALSE(same(one[0], one[2]));
  CHECK(static_cast<bool>(same(orders()[0], one[0])) == is_seeded);
}

TEST_CASE_METHOD(InStore, "the shards of a shuffle hold each element once in every epoch") {
  const bool by_loop = GENERATE(false, true);
  if (GENERATE(false, true)) random::seed(13);
  std::set<Drawn> orders;
  for (int epoch = 0; epoch < 3; ++epoch) {
    Drawn all;
    for (int index = 0; index < 3; ++index) {
      const Dataset shard = Dataset::range(17).shuffle(17).shard(3, index);
      std::ranges::copy(by_loop ? looped_over(shard) : drawn_from(data::Iterator(shard)),
                        std::back_inserter(all));
      random::uniform({});
    }
    CHECK(near(sort(tensor(all)), arange(17)));
    orders.insert(all);
  }
  CHECK(orders.size() == 3);
}

TEST_CASE("the shards of a shuffle go on to their next order after a resume") {
  const bool by_loop = GENERATE(false, true);
  const Folder folder;
  const auto later_epochs = [&](bool resumes) {
    const InStore in_store;
    const Variable w(ones({1}), {.name = "w"});
    const Saver saver({.with_random_state = true});
    const Dataset shard = Dataset::range(40).shuffle(40).shard(4, 1);
    const auto epoch = [&] {
      return by_loop ? looped_over(shard) : drawn_from(data::Iterator(shard));
    };
    if (resumes) {
      CHECK(saver.restore_matching(folder.path()).unused.empty());
    } else {
      for (int i = 0; i < 3; ++i) epoch();
      saver.save(folder / "model");
    }
    return std::vector{epoch(), epoch()};
  };
  const auto straight = later_epochs(false);
  CHECK(later_epochs(true) == straight);
}

TEST_CASE_METHOD(InStore, "any pipeline resumes at any position", "[threads]") {
  std::mt19937 choices(5);
  for (int round = 0; round < 150; ++round) {
    INFO("round " << round);
    random::seed(round);
    Dataset dataset = Dataset::range(static_cast<int>(choices() % 14));
    for (auto stages = 1 + choices() % 5; stages > 0; --stages) {
      dataset = with_random_stage(dataset, choices);
    }
    if (round % 2 == 0) {
      dataset = dataset.batch(3, {.drop_remainder = round % 4 == 0}).repeat(3).shuffle(2);
    }
    const data::Iterator straight(dataset.repeat(2));
    drawn_from(straight, static_cast<int>(choices() % 25));
    const data::Iterator resumed(dataset.repeat(2));
    resumed.position().assign(straight.position());
    REQUIRE(drawn_from(resumed, 30) == drawn_from(straight, 30));
  }
}

TEST_CASE_METHOD(InStore, "resuming calls a map only for what is still to come", "[threads]") {
  const Folder folder;
  {
    RecordWriter writer(folder / "numbers");
    for (int i = 0; i < 300; ++i) writer.write(std::to_string(i));
  }
  std::atomic<int> calls = 0;
  const Dataset decoded =
      Dataset::records(string_tensor(folder / "numbers")).map([&](const Element& record) {
        ++calls;
        return Element{tensor(std::stoi(strings_of(record[0])[0]), int64)};
      });
  const auto calls_to_reach = [&](const Dataset& dataset, std::int64_t place) {
    const data::Iterator iterator(dataset);
    iterator.position().assign({1}, place);
    calls = 0;
    iterator.get_next();
    return calls.load();
  };
  CHECK(calls_to_reach(decoded.shuffle(10).batch(4).repeat().prefetch(1), 1'000'000'007) < 40);
  CHECK(calls_to_reach(decoded.prefetch(2).repeat().shard(2, 1).shuffle(5).take(900), 800) < 40);

  const auto count_up = [next = 0](const Element&) mutable { return Element{tensor(next++)}; };
  const data::Iterator counting(Dataset::range(9).map(count_up, {.stateful = true}).batch(2));
  counting.position().assign({1}, 3);
  CHECK(drawn_from(counting) == Drawn{6, 7, 8});
}

TEST_CASE("a random filter follows the seed on any thread", "[threads]") {
  const auto kept = [](int seed) {
    const InStore opened;
    random::seed(seed);
    return looped_over(Dataset::range(60)
                           .filter([](const Element&) { return number(random::normal({})) > 0; })
                           .prefetch(3));
  };
  CHECK(kept(4) == kept(4));
  CHECK(kept(4) != kept(5));
}

TEST_CASE_METHOD(InStore, "a bad element throws once, in its place", "[threads]") {
  const auto all_of = [](const Dataset& dataset) { return drawn_from(data::Iterator(dataset)); };
  const Dataset spoiled = spoiled_at(Dataset::range(6), 2);
  CHECK(all_of(spoiled.prefetch(3)) == Drawn{0, 1, bad_mark, 3, 4, 5});
  CHECK(all_of(spoiled.batch(2).prefetch(1)) == Drawn{0, 1, bad_mark, 4, 5});
  CHECK(all_of(spoiled.shard(2, 1)) == Drawn{1, 3, 5});
  CHECK(all_of(spoiled.filter([](const Element& e) { return number(e[0]) > 3; })) ==
        Drawn{bad_mark, 4, 5});
  CHECK(near(sort(tensor(all_of(spoiled.shuffle(4)))), tensor({-1, 0, 1, 3, 4, 5})));
}

TEST_CASE_METHOD(InStore, "a damaged record, or file, does not hide those after it") {
  const Folder folder;
  for (const char* name : {"flipped", "no-length", "sound"}) {
    RecordWriter writer(folder / name);
    for (const char* record : {"1", "2", "3"}) writer.write(record);
  }
  constexpr std::size_t framed_bytes = 17;
  for (const auto& [name, at] : {std::pair("flipped", 12), std::pair("no-length", 0)}) {
    std::string bytes = read_file(folder / name);
    bytes[framed_bytes + at] ^= 0x40;
    write_file(folder / name, bytes);
  }
  const Tensor paths =
      string_tensor({folder / "flipped", folder / "no-length", folder / "sound"}, {3});
  const data::Iterator numbers(Dataset::records(paths).map(
      [](const Element& record) { return Element{tensor(std::stoi(strings_of(record[0])[0]))}; }));
  CHECK(drawn_from(numbers) == Drawn{1, bad_mark, 3, 1, bad_mark, bad_mark, 1, 2, 3});
}

TEST_CASE_METHOD(InStore, "an interrupt ends a resume, a filter or a wait, and loses nothing",
                 "[threads]") {
  const auto is_interrupted = [](const auto& action) {
    interrupt();
    return refuses<Cancelled>(action, "interrupted");
  };
  const Folder folder;
  RecordWriter(folder / "one").write("1");
  const data::Iterator far(Dataset::records(string_tensor(folder / "one")).repeat().shuffle(2));
  far.position().assign({1}, INT64_MAX / 2);
  CHECK(is_interrupted([&] { far.get_next(); }));

  const data::Iterator choosy(Dataset::range(INT64_MAX).filter([](const Element&) {
    interrupt();
    return false;
  }));
  CHECK(refuses<Cancelled>([&] { choosy.get_next(); }, "interrupted"));

  std::atomic<bool> is_ready = false;
  const data::Iterator slow(Dataset::range(3)
                                .map([&](const Element& element) {
                                  is_ready.wait(false);
                                  return element;
                                })
                                .prefetch(1));
  CHECK(is_interrupted([&] { slow.get_next(); }));
  is_ready = true;
  is_ready.notify_all();
  CHECK(drawn_from(slow) == Drawn{0, 1, 2});
}

TEST_CASE_METHOD(InStore, "a forked child goes on with an iterator that another thread is reading",
                 "[threads][forks]") {
  std::atomic<int> stage = 0;
  const auto held_up = [&](const Element& element) {
    if (element[0].item<int>() == 1 && stage == 0) {
      stage = 1;
      stage.notify_all();
      stage.wait(1);
    }
    return element;
  };
  const data::Iterator iterator(Dataset::range(8).map(held_up).prefetch(2));
  iterator.get_next();
  const std::jthread reader([&] { iterator.get_next(); });
  stage.wait(0);
  // Long enough for the reader to be waiting, though the child must get on either way.
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  CHECK(holds_in_child([&] { return drawn_from(iterator) == Drawn{1, 2, 3, 4, 5, 6, 7}; }));
  stage = 2;
  stage.notify_all();
}

TEST_CASE_METHOD(InStore, "a forked child does not wait for its parent to serve a queue",
                 "[threads][forks]") {
  const data::Queue queue(1, {{int32, {}}});
  queue.enqueue({tensor(5)});
  CHECK(holds_in_child([&] {
    return refuses<FailedPrecondition>([&] { queue.enqueue({tensor(6)}); }, "forked child") &&
           number(queue.dequeue()[0]) == 5 &&
           refuses<FailedPrecondition>([&] { queue.dequeue(); }, "forked child");
  }));
  CHECK(holds_in_child([&] {
    const std::jthread own([&] { queue.enqueue_many({tensor({6, 7})}); });
    return static_cast<bool>(near(queue.dequeue_many(3)[0], tensor({5, 6, 7})));
  }));
}

TEST_CASE_METHOD(InStore, "no stage drops the error of a lost file", "[threads]") {
  const Folder folder;
  {
    RecordWriter writer(folder / "sound");
    for (int i = 0; i < 7; ++i) writer.write(std::to_string(i));
  }
  std::string bytes = read_file(folder / "sound");
  write_file(folder / "cut", bytes.substr(0, 30));
  bytes[17] ^= 0x40;
  write_file(folder / "no-length", bytes);
  const auto numbers_in = [&](const std::string& second) {
    return Dataset::records(string_tensor({folder / "sound", folder / second}, {2}))
        .map([](const Element& e) {
          return Element{tensor(std::stoi(strings_of(e[0])[0]), int64)};
        });
  };
  for (const char* name : {"missing", "cut", "no-length"}) {
    INFO(name);
    const Dataset numbers =
        numbers_in(name).filter([](const Element&) { return true; }).prefetch(2);
    for (const Dataset& dataset :
         {numbers.batch(6, {.drop_remainder = true}), numbers.shard(6, 5),
          numbers.shard(6, 0, {.drop_remainder = true}), numbers.shuffle(50).take(2),
          numbers.batch(2).repeat(2).batch(40, {.drop_remainder = true})}) {
      CHECK_THROWS_AS(
          [&] {
            for ([[maybe_unused]] const Element& element : dataset) {
            }
          }(),
          Error);
    }
  }

  std::mt19937 choices(6);
  for (int round = 0; round < 100; ++round) {
    INFO("round " << round);
    Dataset dataset = numbers_in("no-length");
    for (auto stages = choices() % 4; stages > 0; --stages) {
      dataset = with_random_stage(dataset, choices);
    }
    dataset = dataset.batch(2 + round % 5, {.drop_remainder = true}).repeat(6);
    const data::Iterator straight(dataset);
    drawn_from(straight, static_cast<int>(choices() % 12));
    const data::Iterator resumed(dataset);
    resumed.position().assign(straight.position());
    REQUIRE(drawn_from(resumed, 20) == drawn_from(straight, 20));
  }
}

TEST_CASE_METHOD(InStore, "a saved iterator, or one that does not shuffle, takes no draw") {
  const Dataset noisy =
      Dataset::range(9).map([](const Element&) { return Element{random::integers({}, 0, 1000)}; });
  const auto epochs = [&] {
    random::seed(14);
    const Tensor before = random::state();
    std::set<Drawn> orders;
    for (int epoch = 0; epoch < 2; ++epoch) {
      orders.insert(drawn_from(data::Iterator(Dataset::range(9).shuffle(9), {.saved = true})));
      orders.insert(drawn_from(data::Iterator(noisy)));
    }
    CHECK(same(random::state(), before));
    return orders;
  };
  const std::set<Drawn> orders = epochs();
  CHECK(orders.size() == 4);
  CHECK(epochs() == orders);
}

TEST_CASE_METHOD(InStore, "sibling shards draw other numbers") {
  const auto noise_of = [](int index) {
    random::seed(15);
    return looped_over(Dataset::range(12).shuffle(12).shard(3, index).map(
        [](const Element&) { return Element{random::integers({}, 0, 1000)}; }));
  };
  CHECK(noise_of(0) != noise_of(2));
  CHECK(noise_of(2) == noise_of(2));
}

}  // namespace reel::test
