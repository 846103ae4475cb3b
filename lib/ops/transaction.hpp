// Makes the many updates of an optimizer's step one: whole or not at all, and never mixed with
// those of another thread.
#pragma once

#include <array>
#include <optional>

#include "core/recorder.hpp"
#include "ops/state.hpp"

namespace reel::detail {

// It claims the slots that it writes, so other writers wait. Each write is one of two kinds:
//
// - It happens at once, and the transaction keeps what it replaced, to put that back on an error.
// - It is deferred, if nothing wants its result. `commit` then runs these kernels in place, once
//   nothing more can fail. So the usual step needs no second copy of the weights.
//
// While it is open, it is `listeners.transaction`.
class Transaction {
 public:
  Transaction() = default;
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;
  ~Transaction() { abandon(); }

  // Waits until it can claim all of `handles`, which must outlive it.
  void open(Inputs handles);
  bool is_open() const { return delay_.has_value(); }
  void commit();
  // Ends it after an error, if it is open.
  void abandon() noexcept;

  // More slots, for a step inside this one.
  void claim(Inputs handles);

  // Whether an update of this slot is still to run.
  bool defers(const Slot& slot) const {
    return slot.claimant.load(std::memory_order_relaxed) == this && slot.deferred_update >= 0;
  }
  // Runs it, if there is one, so that the slot can be read.
  void settle(Slot& slot) {
    if (defers(slot)) run_early(deferred_[slot.deferred_update]);
  }

  // Each of these is called before a write, and keeps what it will replace.
  void keep_value(const Tensor& handle);
  void keep_rows(const Tensor& handle, const Tensor& indices);
  // For a slot that is claimed and locked, and whose value must stay at its address.
  void keep_copy(Slot& slot);

  // Takes an update whose result is not wanted and whose inputs fit. False if it has to run now.
  // With `inputs_last`, the caller keeps the inputs and attributes as they are until the commit.
  // `node` names it in a profile.
  bool defer(const UpdateFormula& formula, Inputs inputs, Attributes attributes,
             bool inputs_last = false, std::string_view node = {});

  // After a write in place that is neither of the two kinds, and that nothing which can fail
  // follows. From now on nothing is undone, and an interrupt waits.
  static void make_irrevocable() { listeners.is_irrevocable = true; }

  // Set by a plan for the branch that it is about to run, if nothing that can fail follows that.
  bool is_in_last_branch = false;

 private:
  struct Deferred {
    Deferred(Attributes given, std::size_t count, std::string_view name)
        : attributes(given), input_count(count), node(name) {}

    Slot& slot(std::size_t i) const { return *inputs[i]->slot; }
    // With the slots' values in place of their handles. The slots must be locked.
    SmallVector<const Array*, 7> arrays() const;

    const UpdateFormula* formula = nullptr;  // only while it is still to run
    Attributes attributes;
    std::size_t input_count;
    std::string_view node;
    std::array<Body*, 7> inputs{};
  };

  struct Undo {
    Slot* slot;
    Tensor value;      // the whole, or some rows
    Tensor indices{};  // of those
  };

  void claim_all(Inputs handles);
  bool claim_to_write(const Tensor& handle);  // true if that is new, and so keeps the handle
  Body* keep(const Tensor& input);
  void run_early(Deferred& update);
  void run_out_of_place(Deferred& update);
  void run_metered();
  void roll_back();
  void close() noexcept;

  std::optional<ForkDelay> delay_;
  SmallVector<Slot*, 48> claimed_;
  SmallVector<Deferred, 12> deferred_;
  SmallVector<Undo, 8> undo_;
  // What `claimed_` and `deferred_` point into.
  SmallVector<Tensor, 64> kept_;
  SmallVector<KeptAttributes, 1> kept_attributes_;
};

// Steps out of the thread's transaction while it lives, to make new state that an error leaves.
class OutsideTransaction {
 public:
  OutsideTransaction() = default;
  OutsideTransaction(const OutsideTransaction&) = delete;
  OutsideTransaction& operator=(const OutsideTransaction&) = delete;
  ~OutsideTransaction() {
    listeners.transaction = before_;
    listeners.is_irrevocable = was_irrevocable_;
  }

 private:
  Transaction* before_ = std::exchange(listeners.transaction, nullptr);
  bool was_irrevocable_ = std::exchange(listeners.is_irrevocable, false);
};

// While it lives, only this thread changes these slots, and an interrupt waits. So a save or a
// restore comes between steps, and never inside one. Nothing is undone.
class ExclusiveAccess {
 public:
  explicit ExclusiveAccess(const std::vector<Tensor>& handles);

 private:
  Transaction transaction_;
};

// In a graph, a transaction lies between these two. The first takes the handles to claim, and the
// second any one of them. Only plans act on them.
extern const Primitive begin_transaction_op;
extern const Primitive commit_transaction_op;

// Makes the updates during its life a transaction, now or when they are replayed. Inside another
// one, it is a part of that.
class AtomicUpdates {
 public:
  // `handles` must outlive it. They are those of all state that is read and then written.
  explicit AtomicUpdates(Inputs handles);

  // Gives an operation of this name that runs `updates`, as `group` does.
  Operation commit(std::vector<Operation> updates, std::string_view name);

 private:
  const Tensor& handle_;
  Operation begin_;
  Transaction transaction_;
};

// Applies an update whose result is not wanted, which lets a transaction defer it.
Operation apply_update(const Primitive& update, Inputs inputs, Attributes attributes = {});

}  // namespace reel::detail
