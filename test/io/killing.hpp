// Killing a process at a chosen system call.
#pragma once

#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "support/support.hpp"

namespace reel::test {

// Runs `action` in a child that is killed on entering or leaving system call number `stops`.
// False if it finished first.
inline bool killed_after(int stops, const std::function<void()>& action) {
  const pid_t child = fork();
  if (child == 0) {
    ptrace(PTRACE_TRACEME, 0, nullptr, nullptr);
    raise(SIGSTOP);
    action();
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, WUNTRACED);
  for (; stops > 0 && WIFSTOPPED(status); --stops) {
    if (ptrace(PTRACE_SYSCALL, child, nullptr, nullptr) != 0) {
      break;
    }
    waitpid(child, &status, 0);
  }
  if (!WIFSTOPPED(status)) {
    return false;
  }
  kill(child, SIGKILL);
  waitpid(child, &status, 0);
  REQUIRE(stops == 0);
  return true;
}

}  // namespace reel::test
