#include "distributed/first_rank.hpp"

#include <algorithm>

#include <reel/counting.hpp>
#include <reel/distributed.hpp>

#include "base/immortal.hpp"
#include "distributed/world.hpp"
#include "ops/all.hpp"
#include "ops/state.hpp"

namespace reel {
namespace detail {
namespace {

// The counts, in the order of their first steps, which is the same on all ranks.
struct Counts {
  Mutex mutex;
  std::vector<std::weak_ptr<Slot>> slots;
};

constinit thread_local bool others_are_waiting = false;

// What rank 0 tells those that wait: the number of some sums to pool, or this.
constexpr std::int64_t action_is_over = -1;

std::int64_t told_by_first_rank(std::int64_t news) {
  const RunningOn host(cpu());
  return distributed::broadcast(tensor(news), {.name = "on_first_rank"}).item<std::int64_t>();
}

void pool(const OwnSum& sum) {
  const distributed::AllReduceOptions mean{distributed::Reduce::mean, body(sum.total).slot->name};
  if (!sum.rows.defined()) {
    apply(assign_op, {sum.total, distributed::all_reduce(snapshot_of(sum.total), mean)});
    return;
  }
  const Tensor rows =
      unique(distributed::all_gather(snapshot_of(sum.rows), {.ragged = true})).values;
  const Tensor values = distributed::all_reduce(gather(snapshot_of(sum.total), rows), mean);
  apply(assign_op, {sum.rows, rows});
  apply(variable_scatter_op, {sum.total, rows, values}, AxisAttributes{0});
}

void pool(std::int64_t number) {
  const std::shared_ptr<Slot> count = [&] {
    auto& counts = immortal<Counts>();
    const std::lock_guard lock(counts.mutex);
    return number < std::ssize(counts.slots) ? counts.slots[number].lock() : nullptr;
  }();
  if (!count) fail("on_first_rank: rank 0 saves an Accumulated that this rank no longer has");
  for (const OwnSum& sum : *static_cast<std::vector<OwnSum>*>(count->object.get())) pool(sum);
}

}  // namespace

void note_own_sums(const std::shared_ptr<Slot>& count, std::vector<OwnSum> sums) {
  auto& counts = immortal<Counts>();
  const std::lock_guard lock(counts.mutex);
  if (!count->object) counts.slots.push_back(count);
  count->object = std::make_shared<std::vector<OwnSum>>(std::move(sums));
}

void pool_own_sums(std::span<const Tensor> handles) {
  if (!others_are_waiting) return;
  const Unobserved unobserved;
  auto& counts = immortal<Counts>();
  std::unique_lock lock(counts.mutex);
  const std::vector<std::weak_ptr<Slot>> slots = counts.slots;
  lock.unlock();
  for (std::int64_t number = 0; number < std::ssize(slots); ++number) {
    const auto count = std::ranges::find(handles, slots[number].lock(),
                                         [](const Tensor& handle) { return body(handle).slot; });
    if (count != handles.end() && snapshot_of(*count).item<std::int64_t>() > 0) {
      pool(told_by_first_rank(number));
    }
  }
}

}  // namespace detail

void distributed::on_first_rank(const std::function<void()>& action) {
  using namespace detail;
  if (size() == 1) {
    return action();
  }
  World::joined()->meet("on_first_rank");
  std::exception_ptr failure;
  std::vector<std::uint8_t> why;
  const auto note_failure = [&](std::string_view message) {
    failure = std::current_exception();
    const std::string text = fmt::format("on_first_rank: rank 0 failed: {}", message);
    why.assign(text.begin(), text.end());
  };
  try {
    if (rank() == 0) {
      others_are_waiting = true;
      action();
    }
  } catch (const std::exception& error) {
    note_failure(error.what());
  } catch (...) {
    note_failure("it threw something that is no std::exception");
  }
  others_are_waiting = false;
  const Unobserved unobserved;
  for (std::int64_t number = 0; (number = told_by_first_rank(action_is_over)) != action_is_over;) {
    pool(number);
  }
  const RunningOn host(cpu());
  why =
      all_gather(tensor(why), {.ragged = true, .name = "on_first_rank"}).to_vector<std::uint8_t>();
  if (failure) {
    std::rethrow_exception(failure);
  }
  if (!why.empty()) {
    throw FailedPrecondition(std::string(why.begin(), why.end()));
  }
}

}  // namespace reel
