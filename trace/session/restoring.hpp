// Moving values between a checkpoint and the state of a session or of eager code.
#pragma once

#include <reel/saver.hpp>

#include "core/body.hpp"

namespace reel::detail {

// The handle on the value that `handle` has in `session`, or with no session on its own.
Tensor live_handle(const Session* session, const Tensor& handle);

Tensor present_value(const Session* session, const Variable& variable);

// Their values at one moment, though other threads may be training them.
std::map<std::string, Tensor> present_values(const Session* session,
                                             const std::map<std::string, Variable>& variables);

// A value that nothing has claimed, for the save to `prefix`. If it cannot be read, there is a
// warning, and the result is undefined.
Tensor read_to_carry(const CheckpointReader& reader, const std::string& key,
                     const std::filesystem::path& prefix);

// The value under `key`, in the type of the state that it fits.
Tensor read_as(const CheckpointReader& reader, const std::string& key, DType dtype);

// Reads small values that are wanted later. Large ones stay in the open file, which outlives its
// name.
void read_ahead(const CheckpointReader& reader, const std::vector<std::string>& keys);

// Compares what is wanted with what a checkpoint has.
class KeyCheck {
 public:
  explicit KeyCheck(const CheckpointReader& reader) : reader_(reader) {}

  // Whether the key is there with this shape, and with this type or one that converts exactly: 16
  // bits widen to float32, and what was widened for its file narrows again.
  bool fits(const std::string& key, const Spec& wanted, bool may_round = false);
  // The same, but a 16-bit variable also takes its own float32 average.
  bool fits(const std::string& key, const Variable& wanted);

  // Throws, listing all that did not: `Missing` if a key was not there.
  template <class Missing>
  void require_all() const {
    if (!report.missing.empty()) throw Missing(problems());
    if (!report.mismatched.empty()) throw InvalidArgument(problems());
  }

  // For state that is not required, and keeps the value that it has.
  void warn_of_mismatches() const;

  RestoreReport report;

 private:
  std::string problems() const;

  const CheckpointReader& reader_;
  std::string mismatches_;
};

// Sets state from keys that fit it. Everything is read or checked before anything changes.
class Restoration {
 public:
  Restoration(const Session* session, const CheckpointReader& reader)
      : session_(session), reader_(reader) {}

  void add(const std::string& key, const Variable& variable);
  void add(const std::string& key, const Tensor& handle);
  // For a variable that has `if_unsaved`, and no key.
  void add_unsaved(const Variable& variable);
  // Optimizers' state that the checkpoint lacks. What belongs to the weights that are restored
  // starts again, since it would carry their abandoned training on.
  void add_lacking(const std::vector<Variable>& state);
  void commit();

 private:
  struct Change {
    std::string key;
    Tensor handle;
    Tensor value;  // undefined if it is to be read in place
  };

  const Session* session_;
  const CheckpointReader& reader_;
  std::vector<Change> changes_;
  std::vector<Change> defaults_;  // these go first, in case their variables are restored too
  std::map<const Slot*, Variable> restored_;
  std::vector<Variable> restarted_;
  std::size_t held_bytes_ = 0;
};

}  // namespace reel::detail
