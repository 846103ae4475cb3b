// A thread's defaults. Each open Scope holds a changed copy of the context that was current.
#pragma once

#include <atomic>
#include <exception>
#include <map>
#include <memory>
#include <string>

#include <reel/variable_scope.hpp>

#include "core/recorder.hpp"
#include "state/device_name.hpp"
#include "state/registry.hpp"

namespace reel::detail {

class SessionState;

// Why code that may make variables is running again.
enum class Repeats : std::uint8_t { no, retry, template_call, trace_or_loop };

// Raises a flag if an exception ends its life. A copy is idle, so that only the scope which was
// given the alarm counts, and not those inside it.
class FailureAlarm {
 public:
  FailureAlarm() = default;
  FailureAlarm(const FailureAlarm& /*other*/) {}
  FailureAlarm(FailureAlarm&&) = default;
  FailureAlarm& operator=(FailureAlarm other) noexcept {
    std::swap(failed_, other.failed_);
    std::swap(exceptions_, other.exceptions_);
    return *this;
  }
  ~FailureAlarm() {
    if (failed_ && std::uncaught_exceptions() > exceptions_) *failed_ = true;
  }

  void arm(std::shared_ptr<std::atomic<bool>> failed) {
    failed_ = std::move(failed);
    exceptions_ = std::uncaught_exceptions();
  }

 private:
  std::shared_ptr<std::atomic<bool>> failed_;
  int exceptions_ = 0;
};

// Where a ReplicaDeviceScope puts variables.
struct ParameterDevices {
  DeviceName next() const;

  DeviceName device;  // with the fields of inner scopes
  std::string job;
  int tasks;
  std::shared_ptr<std::atomic<std::int64_t>> dealt;
};

// What a ValueScope gives for variables, by the ids of their handles.
using StandIns = std::map<std::uint64_t, Tensor>;

struct Context {
  std::shared_ptr<Registry> registry;
  Recorder* recorder = nullptr;
  std::shared_ptr<Recorder> graph{};  // the outermost one, which this keeps alive
  std::shared_ptr<SessionState> session{};

  std::string name_scope{};  // empty, or ends in a slash
  std::vector<Operation> control_inputs{};
  DeviceName device{};
  std::optional<ParameterDevices> parameter_devices{};
  std::optional<Device> runs_on{};  // for ops that are computed now

  std::string variable_scope{};  // empty, or ends in a slash
  std::string own_name_scope{};  // the one that it opened
  VariableScopeOptions defaults{};
  std::shared_ptr<OpenScope> opened = registry->root_scope;
  std::size_t branch = 0;  // tells which branch of a `cond` was entered in that scope, if any

  Tensor generator{};  // if defined, draws use this and not a registry's
  // The caller's store, where a template or traced function has gone back to that of its variables.
  std::shared_ptr<Registry> drawing_store{};
  Repeats repeats = Repeats::no;
  std::shared_ptr<const StandIns> stand_ins{};
  FailureAlarm first_run{};

  // Set while a Scope holds it.
  Context* outer = nullptr;
  Recorder* outer_recorder = nullptr;
  std::optional<Device> outer_runs_on{};
};

const Context& current_context();

// A copy of the current context, to change and open.
Context derived_context();

// The current one, but for the outermost graph or eager code, and with no control inputs.
Context lifted_context();

Scope open_scope(Context context);

// `name` under the current name scope. Throws if it is not valid.
std::string scoped_name(std::string_view name);

void enter_name_scope(Context& context, std::string_view name);
void enter_variable_scope(Context& context, std::string_view name,
                          const VariableScopeOptions& options);

}  // namespace reel::detail
