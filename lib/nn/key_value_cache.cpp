#include <reel/key_value_cache.hpp>

#include <algorithm>
#include <numeric>

#include <reel/collection.hpp>

#include "ops/all.hpp"
#include "ops/precision.hpp"
#include "state/stored_results.hpp"

namespace reel::nn {

using namespace detail;

namespace {

// Between [..., positions, depth] and [positions, ..., depth], in which a position is a row.
Tensor as_rows(const Tensor& x) {
  std::vector<int> order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  if (x.rank() > 2) std::rotate(order.begin(), order.end() - 2, order.end() - 1);
  return transpose(x, order);
}

Tensor from_rows(const Tensor& rows) {
  std::vector<int> order(rows.rank());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
  return transpose(rows, order);
}

Variable local_variable(const Tensor& initial, const char* name) {
  return Variable(initial, {name, false, {{keys::local_variables}}});
}

Variable rows_for(const Tensor& x, std::int64_t capacity, const char* name) {
  Shape shape = lasting_shape(as_rows(x));
  shape.set(0, capacity);
  if (!shape.is_known()) {
    fail("one with a capacity must know all extents but the positions, got {}", describe(x));
  }
  return local_variable(zeros(shape, x.dtype()), name);
}

// A recording needs the length's variable from its first mention on, or it would take 0 for good.
bool is_recorded_in_place(const KeyValueCache& cache) {
  return cache.capacity > 0 && listeners.recorder != nullptr;
}

KeyValueCache::Rows& rows_of(const KeyValueCache& cache, bool is_cleared = false) {
  if (!cache.rows) {
    cache.rows = std::make_shared<KeyValueCache::Rows>(
        KeyValueCache::Rows{{}, {}, local_variable(tensor(0, int64), "cache_length")});
    if (!is_cleared) StoredResults::require_to_live_on(cache.rows);
  }
  return *cache.rows;
}

Tensor attend_in_place(KeyValueCache& cache, const Tensor& query, const Tensor& key,
                       const Tensor& value, AttentionOptions options) {
  if (!listeners.stops_gradients && listeners.taping() &&
      (is_on_a_tape(key) || is_on_a_tape(value))) {
    fail<FailedPrecondition>("no gradient flows into one with a capacity; open a NoGradient");
  }
  auto& [key_rows, value_rows, filled] = rows_of(cache);
  if (!value_rows.defined()) {
    key_rows = rows_for(key, cache.capacity, "cache_keys");
    value_rows = rows_for(value, cache.capacity, "cache_values");
  }
  const Tensor before = filled;
  const Tensor count = extent_of(key, -2);
  const Tensor positions = arange(count) + before;
  key_rows.scatter(positions, as_rows(key));
  value_rows.scatter(positions, as_rows(value));
  options.length = before + count;
  Tensor y = attention(query, from_rows(key_rows), from_rows(value_rows), options);
  // Last, so that a call that fails adds nothing.
  filled.assign(options.length);
  return y;
}

}  // namespace

Tensor KeyValueCache::length() const {
  if (rows || is_recorded_in_place(*this)) return rows_of(*this).filled.read();
  return keys.defined() ? extent_of(keys, -2) : tensor(0, int64);
}

void KeyValueCache::clear() {
  if (rows || is_recorded_in_place(*this)) rows_of(*this, true).filled.assign(0);
  keys = values = {};
}

Tensor KeyValueCache::attend(const Tensor& query, const Tensor& key, const Tensor& value,
                             AttentionOptions options) {
  return composed("KeyValueCache", [&] {
    if (capacity < 0 || options.length.defined() || (capacity > 0 && keys.defined())) {
      fail("it takes no length, and has either tensors or a positive capacity");
    }
    if (capacity > 0) {
      return attend_in_place(*this, query, narrowed(key), narrowed(value), std::move(options));
    }
    const Tensor all_keys = keys.defined() ? concat({keys, key}, -2) : key;
    const Tensor all_values = keys.defined() ? concat({values, value}, -2) : value;
    if (keys.defined() && options.causal) {
      options.length = extent_of(keys, -2) + extent_of(query, -2);
    }
    Tensor y = attention(query, all_keys, all_values, options);
    const std::shared_ptr<void> fresh = std::make_shared<char>();
    keys = StoredResults::in_place_of(keys, all_keys, fresh);
    values = StoredResults::in_place_of(values, all_values, fresh);
    token = fresh;
    return y;
  });
}

}  // namespace reel::nn
