#include <cstdio>
#include <mutex>

#include "base/fail.hpp"
#include "base/fork.hpp"
#include "base/immortal.hpp"

namespace reel {
namespace {

struct Warnings {
  std::mutex mutex;
  WarningHandler handler = [](std::string_view message) {
    std::fprintf(stderr, "reel: %.*s\n", static_cast<int>(message.size()), message.data());
  };
};

}  // namespace

WarningHandler set_warning_handler(WarningHandler handler) {
  auto& warnings = detail::immortal<Warnings>();
  const detail::ForkDelay delay;
  const std::lock_guard lock(warnings.mutex);
  return std::exchange(warnings.handler, std::move(handler));
}

void detail::warn(std::string_view message) {
  auto& warnings = immortal<Warnings>();
  const WarningHandler handler = [&] {
    const ForkDelay delay;
    const std::lock_guard lock(warnings.mutex);
    return warnings.handler;
  }();
  if (handler) handler(message);
}

}  // namespace reel
