#include "state/stored_results.hpp"

#include <algorithm>

#include "core/recorder.hpp"

namespace reel::detail {
namespace {

constinit thread_local StoredResults* innermost_results = nullptr;

// A cache of no positions, like `model`, which is [..., positions, depth].
Tensor emptied(const Tensor& model) {
  Shape shape = model.shape();
  if (!shape.is_known()) return model;
  shape.set(shape.rank() - 2, 0);
  return allocate({model.dtype(), shape});
}

void become(Body& tensor, const Body& other) {
  static_cast<Array&>(tensor) = other;
  tensor.has_value = other.has_value;
  tensor.output = other.output;
  tensor.id = other.id;
  tensor.buffer = other.buffer;
  tensor.node = other.node;
}

}  // namespace

StoredResults::StoredResults() : outer_(std::exchange(innermost_results, this)) {}

StoredResults::~StoredResults() { innermost_results = outer_; }

Tensor StoredResults::in_place_of(const Tensor& before, const Tensor& value,
                                  std::weak_ptr<void> cache) {
  const Recorder* recorder = listeners.recorder;
  if (innermost_results == nullptr || recorder == nullptr) return value;
  std::vector<Stored>& stored = innermost_results->stored_;
  Tensor first = before;
  const auto earlier = std::ranges::find(
      stored, Access::body(before), [](const Stored& each) { return Access::body(each.value); });
  if (earlier != stored.end()) {
    first = earlier->before;
  } else if (before.defined() && recorder->made(before) && !recorder->borrows(before)) {
    return value;
  }
  // A twin that no node holds, which can become the old value again.
  Tensor twin = symbol({value.dtype(), value.shape()});
  become(body(twin), body(value));
  stored.push_back({twin, std::move(first), std::move(cache)});
  return twin;
}

void StoredResults::require_to_live_on(const std::weak_ptr<void>& cache) {
  for (StoredResults* open = innermost_results; open != nullptr; open = open->outer_) {
    open->living_on_.push_back(cache);
  }
}

void StoredResults::check() const {
  bool any = false;
  for (const auto& [value, before, cache] : stored_) {
    if (!cache.expired()) {
      become(body(value), body(before.defined() ? before : emptied(value)));
      any = true;
    }
  }
  if (any) {
    fail<FailedPrecondition>(
        "a replay cannot update a KeyValueCache from outside a traced function or a loop body; "
        "pass its keys and values in, make the cache from them, and return the new ones");
  }
  if (std::ranges::any_of(living_on_, &std::weak_ptr<void>::expired)) {
    fail<FailedPrecondition>(
        "a KeyValueCache with a capacity would keep its rows from one replay to the next; call "
        "its clear() first, or make it outside the traced function or the loop body");
  }
}

}  // namespace reel::detail
