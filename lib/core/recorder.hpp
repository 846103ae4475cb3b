// Who is listening to the ops of a thread: its tapes, and at most one recorder.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include <reel/operation.hpp>

#include "base/function_ref.hpp"
#include "core/primitive.hpp"

namespace reel::detail {

struct Call {
  const Primitive& primitive;
  Inputs inputs;
  Attributes attributes{};
  // If given, a recorder makes a node even for host data. With a final slash it is a full name that
  // was already reserved.
  std::string_view name{};
  std::span<const Operation> after{};  // what its node runs after
};

class Recorder;
class Subgraph;

using CallVisitor = std::function<void(const Call&, std::span<const Tensor> outputs)>;

// The branch or loop body that a gradient or a copy is made from, and how a gradient gets at its
// tensors.
struct ForwardBlock {
  const Subgraph* graph = nullptr;
  std::function<Tensor(Subgraph& gradient, const Tensor& forward)> fetch{};
};

// What `apply` tells its calls to: a graph, or the rewriter of a plan.
class Recorder {
 public:
  Recorder() = default;
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  virtual ~Recorder() = default;

  // Whether ops on state run as they are recorded.
  virtual bool is_live() const = 0;
  // Whether it is a branch or a loop body.
  virtual bool is_nested() const = 0;
  // Whether every node made now must run after some others.
  virtual bool has_control_inputs() const = 0;
  // Whether `tensor` comes from a node of this graph, or of one around it. Throws if it is another
  // graph's and has no value.
  virtual bool made(const Tensor& tensor) const = 0;
  // Whether it comes from around this graph, so that any value it has may not be the one at a run.
  virtual bool borrows(const Tensor& tensor) const = 0;
  // Adds a node, and ties the new `outputs` to it.
  virtual NodeRef record(const Call& call, std::span<const Tensor> outputs) = 0;
};

// All that lib/ knows of graphs.
class GraphRecorder : public Recorder {
 public:
  // Records what `fill` does as a graph inside this one. No open tape sees it.
  virtual std::shared_ptr<const Subgraph> record_subgraph(const ForwardBlock& forward,
                                                          FunctionRef<void(Subgraph&)> fill) = 0;
  // `value`, computed so that a variable which has no value yet counts as its initial one.
  virtual Tensor with_reads_guarded(const Tensor& value) = 0;
  virtual std::string node_name(int node) const = 0;
  virtual std::string node_device(int index) const = 0;
  // What the graph can tell of the extents held by a recorded vector that has no value.
  virtual std::optional<Shape> known_sizes(const Tensor& sizes) const = 0;
  // What `tensor` means as a feed or a source of gradients: itself, or the handle of the variable
  // whose name gave it. Throws for host data, only some of whose uses have nodes.
  virtual Tensor as_source(const Tensor& tensor) const = 0;
  // Calls `visit` for each node that the recorded `targets` depend on, in recorded order.
  virtual void visit_ancestors(std::span<const Tensor> targets, const CallVisitor& visit) const = 0;
};

// Gives its input, and passes no gradient back. Defined in ops/.
extern const Primitive stop_gradient_op;

// An empty graph that is not live. Defined in trace/, which is always linked.
std::shared_ptr<GraphRecorder> make_recorder();

// The graph of a recorded tensor or operation. Throws if it is gone.
std::shared_ptr<GraphRecorder> recorder_of(const NodeRef& node);

// A tape, as `apply` sees it. A thread's open tapes form a list, newest first.
class Observer {
 public:
  Observer() = default;
  Observer(const Observer&) = delete;
  Observer& operator=(const Observer&) = delete;
  virtual ~Observer() { stop_listening(); }

  // Joins, or leaves, this thread's open tapes.
  void listen();
  void stop_listening();

  virtual void observe(const Call& call, std::span<const Tensor> outputs) = 0;
  // Whether gradients may be wanted for `tensor`.
  virtual bool follows(const Tensor& /*tensor*/) const { return false; }

  Observer* older = nullptr;
  std::int64_t serial = 0;  // in order of opening; 0 if not open
};

class Meter;
class Transaction;

struct Listeners {
  Recorder* recorder = nullptr;
  Observer* newest_tape = nullptr;
  std::int64_t tapes_opened = 0;
  std::int64_t tapes_hidden = 0;  // tapes with a serial up to this one see nothing
  bool keeps_all_inputs = false;  // a tape will run calls again, so none may overwrite an input
  bool stops_gradients = false;   // in a NoGradient, which graphs must be told of
  bool checks_nan = false;
  bool is_interrupted = false;
  bool is_watched = false;      // by either of those or a meter; the one flag that hot paths test
  bool is_irrevocable = false;  // the transaction can only go forward, so an interrupt waits
  Meter* meter = nullptr;
  Transaction* transaction = nullptr;
  std::optional<Device> device;  // that of the innermost device scope
  // In a PrecisionScope: casts the inputs of a call, and then applies it.
  Tensors (*lowered_apply)(const Call&) = nullptr;
  std::string_view composing;  // the op made of others that the user called, which errors name
  // A recorder that is not live leaves ops on constants of more elements than this to the run.
  std::int64_t most_folded = INT64_MAX;

  bool taping() const { return newest_tape != nullptr && newest_tape->serial > tapes_hidden; }
  void rewatch() { is_watched = checks_nan || is_interrupted || meter != nullptr; }
};

[[gnu::tls_model("initial-exec")]] extern constinit thread_local Listeners listeners;

// Throws if `interrupt` was called, once for each time.
void heed_interrupt();

inline bool is_recording_nested() {
  return listeners.recorder != nullptr && listeners.recorder->is_nested();
}

// Replaces the thread's recorder while it lives.
class RecordingTo {
 public:
  explicit RecordingTo(Recorder* recorder) : before_(std::exchange(listeners.recorder, recorder)) {}
  RecordingTo(const RecordingTo&) = delete;
  RecordingTo& operator=(const RecordingTo&) = delete;
  ~RecordingTo() { listeners.recorder = before_; }

 private:
  Recorder* before_;
};

// Replaces the thread's device scope while it lives.
class RunningOn {
 public:
  explicit RunningOn(std::optional<Device> device)
      : before_(std::exchange(listeners.device, device)) {}
  RunningOn(const RunningOn&) = delete;
  RunningOn& operator=(const RunningOn&) = delete;
  ~RunningOn() { listeners.device = before_; }

 private:
  std::optional<Device> before_;
};

inline bool is_precision_lowered() { return listeners.lowered_apply != nullptr; }

// Steps out of any PrecisionScope while it lives.
class FullPrecision {
 public:
  FullPrecision() : before_(std::exchange(listeners.lowered_apply, nullptr)) {}
  FullPrecision(const FullPrecision&) = delete;
  FullPrecision& operator=(const FullPrecision&) = delete;
  ~FullPrecision() { listeners.lowered_apply = before_; }

 private:
  Tensors (*before_)(const Call&);
};

// If no recorder is open, this makes the graph of `node` the thread's while it lives.
class JoinedGraph {
 public:
  explicit JoinedGraph(const NodeRef& node)
      : graph_(listeners.recorder == nullptr && node.index >= 0 ? recorder_of(node) : nullptr),
        recording_(graph_ ? graph_.get() : listeners.recorder) {}

 private:
  std::shared_ptr<Recorder> graph_;
  RecordingTo recording_;
};

// While it lives, the tapes that are open see nothing. Unlike a NoGradient, it leaves no mark in a
// graph.
class HiddenFromTapes {
 public:
  HiddenFromTapes() = default;
  HiddenFromTapes(const HiddenFromTapes&) = delete;
  HiddenFromTapes& operator=(const HiddenFromTapes&) = delete;
  ~HiddenFromTapes() {
    listeners.tapes_hidden = tapes_hidden_;
    listeners.stops_gradients = stops_gradients_;
  }

 private:
  std::int64_t tapes_hidden_ = std::exchange(listeners.tapes_hidden, listeners.tapes_opened);
  bool stops_gradients_ = std::exchange(listeners.stops_gradients, false);
};

// While it lives, this thread's ops are plain eager ones that nothing open so far sees.
class Unobserved {
 public:
  Unobserved() = default;

 private:
  RecordingTo nowhere_{nullptr};
  RunningOn unplaced_{std::nullopt};
  FullPrecision as_given_;
  HiddenFromTapes hidden_;
};

}  // namespace reel::detail
