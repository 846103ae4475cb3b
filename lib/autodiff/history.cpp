#include "autodiff/history.hpp"

#include <algorithm>

#include "base/room.hpp"
#include "core/slot.hpp"
#include "ops/all.hpp"
#include "ops/lists.hpp"
#include "ops/named_primitives.hpp"
#include "ops/sparse.hpp"

namespace reel::detail {
namespace {

constexpr int absent = IdTable::absent;

void follow_rule(const Primitive& primitive, Backward& b) try {
  if (primitive.gradient != nullptr) {
    return primitive.gradient(b);
  }
  History::differentiate(b, [&](Inputs in) { return primitive.decompose(in, b.attributes); });
} catch (Error& error) {
  if (!primitive.function.empty()) {
    error.surround("", fmt::format(" (in the gradient of {})", primitive.function));
  }
  throw;
}

// The position of the only input that is followed, if the op is linear in that; else -1.
int sole_linear_input(Keeps keeps, std::span<const int> numbers) {
  if (includes(keeps, Keeps::linear_in_first) && numbers[1] == absent) {
    return 0;
  }
  return includes(keeps, Keeps::linear_in_second) && numbers[0] == absent ? 1 : -1;
}

Tensor first_gradient(const Tensor& target, const Tensor& upstream) {
  if (!is_floating(target.dtype())) {
    fail("gradient: the target must be floating-point, got {}", describe(target));
  }
  if (!upstream.defined()) {
    return target.rank() == 0 ? tensor(1, target.dtype()) : filled_like(target, 1);
  }
  if (upstream.dtype() != target.dtype() || !upstream.shape().compatible_with(target.shape())) {
    fail("gradient: the target is {}, but its upstream gradient is {}", describe(target),
         describe(upstream));
  }
  return upstream;
}

}  // namespace

void History::Stream::add(Tensor part) {
  if (part.defined() && body(part).rows) {
    sparse_parts.push_back(std::move(part));
  } else {
    gradient = add_present(std::move(gradient), std::move(part));
  }
}

Tensor& History::Stream::total() {
  if (!sparse_parts.empty()) {
    gradient = add_sparse(std::move(gradient), std::exchange(sparse_parts, {}));
  }
  return gradient;
}

void History::differentiate(Backward& b, FunctionRef<Tensors(Inputs)> function) {
  History inner({.watch_variables = false});
  // New identities, in case one tensor was given twice.
  Tensors arguments;
  for (std::size_t i = 0; i < b.inputs.size(); ++i) {
    arguments.push_back(apply(identity_op, {b.in(i)}));
    if (b.wanted[i]) {
      inner.watch(arguments[i]);
    }
  }
  inner.listen();
  const Tensors outputs = function(InputList(arguments.begin(), arguments.end()));
  std::ranges::move(inner.backward(outputs, b.upstream, arguments), b.results.begin());
}

void History::watch(const Tensor& source) {
  const Body& watched = body(source);
  if (watched.slot) {
    make_room(handles_);
  }
  const int known = table_.size();
  if (table_.find_or_add(watched.id) == known && watched.slot) {
    handles_.push_back(source);
  }
}

void History::save(const Tensor& tensor, int number, bool value_needed) {
  const Body& saved = *Access::body(tensor);
  // Even for a small tensor a stand-in is quicker, since a shared count needs locked instructions.
  const bool shape_is_enough =
      !value_needed && saved.buffer && is_floating(saved.dtype) && !saved.may_resize;
  saved_.push_back(shape_is_enough ? symbol_like(saved) : tensor);
  try {
    numbers_.push_back(number);
  } catch (...) {
    saved_.pop_back();  // the two must stay in step
    throw;
  }
}

void History::observe(const Call& call, std::span<const Tensor> outputs) {
  const Primitive& primitive = call.primitive;
  if (primitive.gradient == nullptr && primitive.decompose == nullptr) {
    return;
  }
  if (primitive.effect != Effect::none && options_.watch_variables) {
    for (const Input& input : call.inputs) {
      const Slot* slot = body(*input.tensor).slot.get();
      if (slot != nullptr && slot->trainable) {
        watch(*input.tensor);
      }
    }
  }
  SmallVector<int, 8> numbers;
  bool watched = false;
  for (const Input& input : call.inputs) {
    watched |= numbers.emplace_back(table_.find(Access::body(*input.tensor)->id)) != absent;
  }
  if (!watched) {
    return;
  }

  // Growing from nothing is a good part of a small step's time.
  if (entries_.capacity() == 0) [[unlikely]] {
    constexpr std::size_t usual_entries = 128;
    saved_.reserve(3 * usual_entries);
    numbers_.reserve(3 * usual_entries);
    entries_.reserve(usual_entries);
  }
  Entry entry{&primitive, KeptAttributes(call.attributes), saved_.size(),
              static_cast<std::uint32_t>(numbers.size()),
              static_cast<std::uint32_t>(outputs.size())};
  const int linear = sole_linear_input(primitive.keeps, numbers);
  for (int i = 0; i < std::ssize(numbers); ++i) {
    save(call.inputs[i], numbers[i], i != linear && includes(primitive.keeps, Keeps::inputs));
  }
  for (const Tensor& output : outputs) {
    const Body& made = *Access::body(output);
    save(output, has_gradients(made.dtype) ? table_.find_or_add(made.id) : absent,
         linear < 0 && includes(primitive.keeps,
                                &output == outputs.data() ? Keeps::outputs : Keeps::later_outputs));
  }
  entries_.push_back(std::move(entry));
}

std::vector<History::Stream> History::streams_from(std::span<const Tensor> sources) const {
  std::vector<Stream> streams(table_.size());
  for (const Tensor& source : sources) {
    const int number = table_.find(body(source).id);
    if (number != absent) {
      streams[number].leads_to_source = streams[number].is_source = true;
    }
  }
  const auto leads = [&](int number) {
    return number != absent && streams[number].leads_to_source;
  };
  for (const Entry& entry : entries_) {
    const std::span numbers(&numbers_[entry.first], entry.inputs + entry.outputs);
    if (std::ranges::none_of(numbers.first(entry.inputs), leads)) {
      continue;
    }
    for (const int number : numbers.last(entry.outputs)) {
      if (number != absent) {
        streams[number].leads_to_source = true;
      }
    }
  }
  return streams;
}

void History::step_back(std::size_t index, std::vector<Stream>& streams) {
  // A persistent tape notes these ops too, and its vectors may move. Any other lets go as it walks.
  const Entry entry = spent_ ? std::move(entries_[index]) : entries_[index];
  SmallVector<int, 8> own_numbers;
  SmallVector<Tensor, 8> own_saved;
  for (std::size_t i = entry.first; i < entry.first + entry.inputs + entry.outputs; ++i) {
    own_numbers.push_back(numbers_[i]);
    own_saved.push_back(spent_ ? std::move(saved_[i]) : saved_[i]);
  }
  const std::span<const int> numbers = own_numbers;
  const std::span<const Tensor> saved = own_saved;
  Backward b{saved.first(entry.inputs), saved.last(entry.outputs), entry.attributes, {}, {}, {}};
  bool reached = false;
  for (const int number : numbers.last(entry.outputs)) {
    Tensor& upstream = b.upstream.emplace_back();
    if (number == absent || streams[number].is_constant) {
      continue;
    }
    Stream& stream = streams[number];
    upstream = stream.is_source ? stream.total() : std::move(stream.total());
    reached |= upstream.defined();
  }
  bool wanted = false;
  for (const int number : numbers.first(entry.inputs)) {
    wanted |= b.wanted.emplace_back(number != absent && streams[number].leads_to_source);
    b.results.emplace_back();
  }
  if (!reached || !wanted) {
    return;
  }

  if (entry.primitive->accumulates && b.wanted[0]) {
    b.results[0] = std::move(streams[numbers[0]].gradient);
  }
  follow_rule(*entry.primitive, b);
  b.upstream.resize(0);  // so that the sums below can reuse its memory
  for (std::size_t i = 0; i < entry.inputs; ++i) {
    if (b.wanted[i]) {
      streams[numbers[i]].add(std::move(b.results[i]));
    }
  }
}

std::vector<std::pair<std::size_t, std::size_t>> History::first_uses(
    std::span<const Tensor> sources) const {
  if (sources.empty()) {
    return {};
  }
  std::vector<std::size_t> by_number(table_.size(), entries_.size());
  for (std::size_t i = entries_.size(); i-- > 0;) {
    for (const int number : std::span(&numbers_[entries_[i].first], entries_[i].inputs)) {
      if (number != absent) {
        by_number[number] = i;
      }
    }
  }
  std::vector<std::pair<std::size_t, std::size_t>> uses;
  for (std::size_t i = 0; i < sources.size(); ++i) {
    if (const int number = table_.find(body(sources[i]).id); number != absent) {
      uses.emplace_back(by_number[number], i);
    }
  }
  std::ranges::sort(uses);
  return uses;
}

std::vector<Tensor> History::backward(std::span<const Tensor> targets,
                                      std::span<const Tensor> upstream,
                                      std::span<const Tensor> sources,
                                      const GradientOptions& options) {
  if (spent_) {
    fail<FailedPrecondition>(
        "gradient: this tape was already used; ask for all sources in one call to gradients(), or "
        "open it as Tape({{.persistent = true}})");
  }
  const FullPrecision as_recorded;
  std::vector<Stream> streams = streams_from(sources);
  for (const Tensor& constant : options.constants) {
    const int number = table_.find(body(constant).id);
    if (number != absent) {
      streams[number].is_constant = true;
    }
  }
  spent_ = !options_.persistent;
  if (spent_) {
    stop_listening();
  }

  const std::size_t count = entries_.size();
  for (std::size_t i = 0; i < targets.size(); ++i) {
    if (!upstream[i].defined()) {
      continue;
    }
    const int number = table_.find(body(targets[i]).id);
    if (number != absent) {
      streams[number].add(upstream[i]);
    }
  }
  auto untold = first_uses(options.on_gradient ? sources : std::span<const Tensor>());
  const auto tell_from = [&](std::size_t entry) {
    for (; !untold.empty() && untold.back().first >= entry; untold.pop_back()) {
      const std::size_t source = untold.back().second;
      if (const Tensor& whole = streams[table_.find(body(sources[source]).id)].total();
          whole.defined()) {
        options.on_gradient(source, whole);
      }
    }
  };
  tell_from(count);
  for (std::size_t i = count; i-- > 0;) {
    step_back(i, streams);
    tell_from(i);
  }

  std::vector<Tensor> results;
  results.reserve(sources.size());
  for (const Tensor& source : sources) {
    const int number = table_.find(body(source).id);
    results.push_back(number == absent ? Tensor() : streams[number].total());
  }
  return results;
}

std::vector<Tensor> History::gradients(std::span<const Tensor> targets, const Sources& sources,
                                       const GradientOptions& options) {
  Tensors tensors;
  for (const Source& source : sources) {
    tensors.push_back(Access::tensor(source));
  }
  if (targets.size() != 1 && options.upstream.defined()) {
    fail("gradient: an upstream gradient needs one target, got {}; multiply each by its own",
         targets.size());
  }
  Tensors upstream;
  for (const Tensor& target : targets) {
    upstream.push_back(first_gradient(target, options.upstream));
  }
  std::vector<Tensor> results = backward(targets, upstream, tensors, options);
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (!results[i].defined() && options.zeros_if_unconnected) {
      results[i] = contiguous(zero_gradient_for(tensors[i]));
    }
  }
  return results;
}

}  // namespace reel::detail
