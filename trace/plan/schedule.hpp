// A program with its kernels chosen and its memory placed.
#pragma once

#include <vector>

#include "trace/plan/program.hpp"

namespace reel::detail {

struct Schedule {
  enum class Storage : std::uint8_t {
    constant,
    arena,  // at a fixed offset in the run's one buffer on its device
    owned,  // in a tensor of its own: a feed, a result, or the output of an eager step
    view,   // in the memory of another value
  };

  struct Value {
    Tensor layout;  // the constant, or else its type, shape and strides
    Storage storage = Storage::owned;
    int owner = 0;            // the value whose memory it lies in; itself unless a view
    std::int64_t offset = 0;  // bytes from the start of its owner, or of the arena
    std::vector<int> views{};
    bool used_by_address = false;  // kernels or views need it in row-major order
    int donor = -1;  // a held value whose buffer it takes, if nothing else shares that by then
  };

  enum class StepKind : std::uint8_t {
    kernel,
    read,    // of a variable
    update,  // of a variable, in place if it can be
    begin,   // of a transaction
    commit,  // likewise
    eager,   // host code, or an op whose sizes depend on data
  };

  struct Step {
    Instruction instruction;
    StepKind kind;
    const Kernel* kernel = nullptr;
    bool is_guessed = false;                 // its result is noted for a Guesser
    std::shared_ptr<const void> prepared{};  // by the kernel
    int weights = -1;                        // the owner of the input that the kernel packs
    ValueList released{};                    // held values that are not needed afterwards
    int segment = -1;                        // the one that starts here
    bool inputs_last = false;                // of an update, until its transaction is committed
    // In a plan for a GPU: only work on scalars lies between it and the commit, or the plan's end.
    bool ends_transaction = false;
    bool ends_plan = false;
  };

  // Steps that one GPU runs as a whole, in place on its variables, with no host code between them.
  struct Segment {
    // One that it updates.
    struct Variable {
      Slot* slot;
      // Reads from before the segment that are not needed after the first update.
      ValueList snapshots{};
    };

    Device device;
    std::size_t steps = 0;
    std::vector<Variable> variables{};
    bool can_fail_midway = false;  // kernels follow the first update of a transaction
  };

  struct Arena {
    Device device;
    std::size_t bytes;
  };

  std::vector<Value> values;
  std::vector<Step> steps;
  std::vector<int> feeds;
  std::vector<int> fetches;
  std::vector<Arena> arenas;
  std::vector<Segment> segments;
  std::map<std::string_view, int> rewrites;
};

// Lowers, rewrites and schedules.
Schedule compile(const GraphState& graph, const Request& request);

Schedule make_schedule(Program program);

// Marks the runs of kernels and updates on one GPU that read nothing on the host but constants.
// They write in place, so a transaction's updates are in one only if it is the transaction's last
// work.
void find_segments(Schedule& schedule);

}  // namespace reel::detail
