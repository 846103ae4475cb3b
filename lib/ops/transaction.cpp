#include "ops/transaction.hpp"

#include <algorithm>

#include "base/float_mode.hpp"
#include "core/meter.hpp"
#include "core/placement.hpp"
#include "core/rows.hpp"
#include "ops/all.hpp"
#include "ops/named_primitives.hpp"

namespace reel::detail {
namespace {

constexpr Primitive transaction_mark(std::string_view name) {
  return {.name = name,
          .function = "",
          .infer = [](Inputs, Attributes, Specs& out) { out.push_back({boolean, {}}); },
          .run = [](Inputs, Attributes) -> Tensors { return {tensor(true)}; },
          .effect = Effect::writes,
          .deferred = true};
}

Tensor tensor_of(Body& held) {
  held.retain();
  return Access::adopt(&held);
}

// Allocates nothing unless another thread holds a snapshot, since memory may just have run out.
void put_rows_back(Tensor& value, const Tensor& indices, const Tensor& rows) {
  if (!claim_buffer(body(value))) value = dense_copy(value);
  const Tensor on_host = moved_to(indices, cpu());
  const Body& whole = body(value);
  const std::int64_t width = whole.size / whole.shape[0];
  for (std::int64_t i = 0; i < indices.size(); ++i) {
    const std::int64_t row = body(on_host).as<std::int64_t>()[i];
    if (row < 0 || row >= whole.shape[0]) continue;  // a GPU reports these late
    backend_for(whole.device)
        .copy(view_of(body(rows), {width}, {{1}, i * width}),
              view_of(whole, {width}, {{1}, row * width}));
  }
}

}  // namespace

REEL_PRIMITIVE(begin_transaction_op) = transaction_mark("BeginTransaction");
REEL_PRIMITIVE(commit_transaction_op) = transaction_mark("CommitTransaction");

void Transaction::abandon() noexcept {
  if (!is_open()) return;
  try {
    if (!listeners.is_irrevocable) roll_back();
  } catch (...) {  // NOLINT(bugprone-empty-catch): the first error is already on its way
  }
  close();
}

void Transaction::open(Inputs handles) {
  delay_.emplace();
  listeners.transaction = this;
  claim_all(handles);
}

// It holds none of them while it waits, so that two steps cannot wait for each other.
void Transaction::claim_all(Inputs handles) {
  const std::size_t before = claimed_.size();
  const auto try_claim = [&](const Input& handle) {
    Slot* slot = claimed_.emplace_back(body(*handle.tensor).slot.get());
    const Transaction* claimant = nullptr;
    if (slot->claimant.compare_exchange_strong(claimant, this)) return true;
    claimed_.pop_back();
    return claimant == this;
  };
  for (Backoff backoff; !std::ranges::all_of(handles, try_claim); backoff.pause()) {
    for (; claimed_.size() > before; claimed_.pop_back()) claimed_.back()->claimant = nullptr;
  }
}

void Transaction::claim(Inputs handles) {
  for (const Input& handle : handles) kept_.push_back(*handle.tensor);
  claim_all(handles);
}

[[gnu::always_inline]] inline bool Transaction::claim_to_write(const Tensor& handle) {
  Slot& slot = *body(handle).slot;
  const bool is_new = slot.claimant.load(std::memory_order_relaxed) != this;
  is_new ? claim({handle}) : settle(slot);
  return is_new;
}

void Transaction::keep_value(const Tensor& handle) {
  claim_to_write(handle);
  Slot& slot = *body(handle).slot;
  const std::lock_guard lock(slot.mutex);
  if (slot.value.defined()) undo_.push_back({&slot, slot.value});
}

void Transaction::keep_rows(const Tensor& handle, const Tensor& indices) {
  claim_to_write(handle);
  const Unobserved unobserved;
  const Tensor listed = dense_copy(cast(reshape(indices, {-1}), int64));
  Tensor rows = evaluate(gather_op, {snapshot_of(handle), listed}, AxisAttributes{0})[0];
  if (rows.size() > 0) undo_.push_back({body(handle).slot.get(), std::move(rows), listed});
}

void Transaction::keep_copy(Slot& slot) { undo_.push_back({&slot, dense_copy(slot.value)}); }

bool Transaction::defer(const UpdateFormula& formula, Inputs inputs, Attributes attributes,
                        bool inputs_last, std::string_view node) {
  const Body& first = body(inputs[0]);
  // The kernels for 16-bit types take memory. An assignment takes over a buffer if there is one.
  if (!formula.cannot_fail || is_half_type(first.dtype) || is_opaque(first.dtype) ||
      first.size <= 0 || (!formula.reads_states && body(inputs[1]).buffer)) {
    return false;
  }
  for (std::size_t i = 0; i < formula.states; ++i) {
    if (!claim_to_write(inputs[i]) && !inputs_last) kept_.push_back(inputs[i]);
  }
  if (!inputs_last) {
    if (kept_attributes_.empty() || kept_attributes_.back() != attributes) {
      kept_attributes_.emplace_back(attributes);
    }
    attributes = kept_attributes_.back();
  }
  Deferred& update = deferred_.emplace_back(attributes, inputs.size(), node);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    Body* input = &body(inputs[i]);
    const bool lasts = i < formula.states || (inputs_last && input->contiguous && !input->rows);
    update.inputs.at(i) = lasts ? input : keep(inputs[i]);
  }
  update.formula = &formula;
  for (std::size_t i = 0; i < formula.states; ++i) {
    update.slot(i).deferred_update = static_cast<int>(deferred_.size()) - 1;
  }
  return true;
}

// In a form that a kernel can read as it is, after a plan's memory has gone.
Body* Transaction::keep(const Tensor& input) {
  const Tensor& dense = in_memory(input);
  const Body& held = body(dense);
  const bool serves = held.contiguous && held.buffer;
  return &body(kept_.emplace_back(serves ? dense : dense_copy(dense)));
}

void Transaction::run_early(Deferred& update) {
  SmallVector<Slot*, 3> slots;
  for (std::size_t i = 0; i < update.formula->states; ++i) slots.push_back(&update.slot(i));
  const WriteLocks locks(slots);
  run_out_of_place(update);
}

// The slots are locked.
void Transaction::run_out_of_place(Deferred& update) {
  const UpdateFormula& formula = *update.formula;
  SmallVector<Tensor, 8> inputs;
  for (std::size_t i = 0; i < update.input_count; ++i)
    inputs.push_back(tensor_of(*update.inputs[i]));
  for (std::size_t i = 0; i < formula.states; ++i) {
    Slot& slot = update.slot(i);
    if (slot.value.defined()) undo_.push_back({&slot, slot.value});
  }
  update_locked(formula, InputList(inputs.begin(), inputs.end()), update.attributes);
  for (std::size_t i = 0; i < formula.states; ++i) update.slot(i).deferred_update = -1;
  update.formula = nullptr;
}

SmallVector<const Array*, 7> Transaction::Deferred::arrays() const {
  SmallVector<const Array*, 7> all;
  for (std::size_t i = 0; i < input_count; ++i) {
    all.push_back(i < formula->states ? Access::body(slot(i).value) : inputs[i]);
  }
  return all;
}

// The profile needs memory and the kernels do not, so it is the profile that may end early.
void Transaction::run_metered() try {
  for (Deferred& update : deferred_) {
    if (update.formula == nullptr) continue;
    const auto arrays = update.arrays();
    Metered metered(update.formula->update, update.node);
    run_in_place(*update.formula, arrays, update.attributes);
    update.formula = nullptr;
    metered.finish({arrays, std::span(arrays).first(1), update.attributes});
  }
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): `commit` runs the rest
}

void Transaction::commit() {
  if (!deferred_.empty()) {
    const WriteLocks locks(claimed_);
    for (Deferred& update : deferred_) {
      if (update.formula != nullptr && !fits_in_place(*update.formula, update.arrays())) {
        run_out_of_place(update);
      }
    }
    const KernelFloatMode mode;
    if (listeners.meter != nullptr) run_metered();
    for (const Deferred& update : deferred_) {
      if (update.formula != nullptr) {
        run_in_place(*update.formula, update.arrays(), update.attributes);
      }
    }
  }
  close();
}

void Transaction::roll_back() {
  for (; !undo_.empty(); undo_.pop_back()) {
    auto& [slot, value, indices] = undo_.back();
    const std::lock_guard lock(slot->mutex);
    if (indices.defined()) {
      put_rows_back(slot->value, indices, value);
    } else {
      slot->value = std::move(value);
    }
  }
}

void Transaction::close() noexcept {
  if (!is_open()) return;
  for (Slot* slot : claimed_) {
    slot->deferred_update = -1;
    slot->claimant.store(nullptr, std::memory_order_release);
  }
  claimed_.resize(0);
  while (!deferred_.empty()) deferred_.pop_back();
  while (!undo_.empty()) undo_.pop_back();
  kept_.resize(0);
  kept_attributes_.resize(0);
  is_in_last_branch = false;
  listeners.transaction = nullptr;
  listeners.is_irrevocable = false;
  delay_.reset();
}

ExclusiveAccess::ExclusiveAccess(const std::vector<Tensor>& handles) {
  if (listeners.transaction == nullptr) {
    transaction_.open({nullptr, 0});
    Transaction::make_irrevocable();
  }
  listeners.transaction->claim(InputList(handles.begin(), handles.end()));
}

AtomicUpdates::AtomicUpdates(Inputs handles) : handle_(handles[0]) {
  const Recorder* recorder = listeners.recorder;
  if (recorder != nullptr) begin_ = apply(begin_transaction_op, handles);
  // Without a recorder, a graph's variables still send their updates to that graph.
  if (recorder != nullptr ? !recorder->is_live()
                          : !std::ranges::all_of(handles, &Tensor::has_value, &Input::tensor)) {
    return;
  }
  if (listeners.transaction != nullptr) {
    listeners.transaction->claim(handles);
  } else {
    transaction_.open(handles);
  }
}

Operation AtomicUpdates::commit(std::vector<Operation> updates, std::string_view name) {
  if (begin_.defined()) {
    updates.emplace_back(apply_all({commit_transaction_op, {handle_}, {}, {}, {&begin_, 1}})[0]);
  }
  Operation all = group(updates, name);
  if (transaction_.is_open()) transaction_.commit();
  return all;
}

Operation apply_update(const Primitive& update, Inputs inputs, Attributes attributes) {
  Transaction* transaction = listeners.transaction;
  if (transaction == nullptr || listeners.recorder != nullptr || listeners.checks_nan) {
    return apply(update, inputs, attributes);
  }
  heed_interrupt();
  Specs specs;
  with_errors_named(update.function, [&] { update.infer(inputs, attributes, specs); });
  if (!transaction->defer(*formula_of(update), inputs, attributes)) {
    apply(update, inputs, attributes);
  }
  return {};
}

}  // namespace reel::detail
