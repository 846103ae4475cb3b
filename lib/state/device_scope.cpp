// The scopes that name devices.
#include <reel/scope.hpp>

#include <climits>

#include "base/fail.hpp"
#include "core/accelerator.hpp"
#include "state/context.hpp"

namespace reel {
namespace detail {
namespace {

Context on_device(std::string_view name) {
  Context context = derived_context();
  context.device.merge(name);
  if (context.parameter_devices) {
    context.parameter_devices->device.merge(name);
  }
  // A graph's session checks it.
  if (context.registry->is_graph() && !context.graph->is_live()) {
    return context;
  }
  if (!context.device.is_among(1, INT_MAX)) {
    fail("there is no device {}: {}", context.device.text(),
         context.device.type == "GPU" ? why_no_gpu() : "the host is /device:CPU:0");
  }
  context.runs_on = context.device.device();
  return context;
}

Context on_any_device() {
  Context context = derived_context();
  context.device = {};
  context.parameter_devices.reset();
  context.runs_on.reset();
  return context;
}

Context on_replicas(const ReplicaDeviceOptions& options) {
  if (options.ps_tasks < 0) {
    fail("ReplicaDeviceScope: there cannot be {} tasks", options.ps_tasks);
  }
  if (options.ps_tasks == 0) {
    return derived_context();
  }
  DeviceName device = current_context().device;
  device.merge(options.ps_device);
  device.task.reset();
  Context context = on_device(options.worker_device);
  context.parameter_devices = {device, device.job, options.ps_tasks,
                               std::make_shared<std::atomic<std::int64_t>>(0)};
  return context;
}

}  // namespace

DeviceName ParameterDevices::next() const {
  DeviceName name = device;
  if (name.job == job) {
    name.task = name.task.value_or(static_cast<int>((*dealt)++ % tasks));
  }
  return name;
}

}  // namespace detail

DeviceScope::DeviceScope(std::string_view name) : Scope(detail::on_device(name)) {}

DeviceScope::DeviceScope(std::nullopt_t /*none*/) : Scope(detail::on_any_device()) {}

ReplicaDeviceScope::ReplicaDeviceScope(const ReplicaDeviceOptions& options)
    : Scope(detail::on_replicas(options)) {}

}  // namespace reel
