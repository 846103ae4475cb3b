// Graphviz runs as a program, so that reel needs it only for pictures.
#include "trace/tools/view/graphviz.hpp"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <system_error>

#include "base/fail.hpp"
#include "io/file.hpp"

namespace reel::detail {
namespace {

// Unlike a pipe, it never fills up.
struct MemoryFile {
  MemoryFile() {
    if (descriptor < 0) {
      fail_with_errno("make a file for", "dot");
    }
  }
  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;
  ~MemoryFile() { close(descriptor); }

  void write(std::string_view text) const {
    for (std::size_t done = 0; done < text.size();) {
      const ssize_t count =
          pwrite(descriptor, text.data() + done, text.size() - done, static_cast<off_t>(done));
      if (count < 0) {
        fail_with_errno("write to", "dot");
      }
      done += count;
    }
  }

  std::string read() const {
    std::string text;
    std::array<char, 1 << 16> chunk{};
    for (ssize_t count = 0;
         (count = pread(descriptor, chunk.data(), chunk.size(), std::ssize(text))) > 0;) {
      text.append(chunk.data(), count);
    }
    return text;
  }

  int descriptor = memfd_create("reel", MFD_CLOEXEC);
};

}  // namespace

std::string run_dot(std::string_view source, std::string_view format) {
  const std::array<MemoryFile, 3> streams;
  streams[0].write(source);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int i = 0; i < 3; ++i) {
    posix_spawn_file_actions_adddup2(&actions, streams.at(i).descriptor, i);
  }
  std::string program = "dot";
  std::string flag = fmt::format("-T{}", format);
  const std::array<char*, 3> arguments{program.data(), flag.data(), nullptr};
  pid_t child = 0;
  const int error =
      posix_spawnp(&child, program.c_str(), &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) {
    fail<FailedPrecondition>(
        "cannot run Graphviz's dot ({}); install graphviz, or write a .dot file",
        std::generic_category().message(error));
  }
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  if (status != 0) {
    fail<FailedPrecondition>("Graphviz's dot failed: {}", streams[2].read());
  }
  return streams[1].read();
}

std::string dot_string(std::string_view text) {
  std::string quoted = "\"";
  for (const char letter : text) {
    switch (letter) {
      case '"': quoted += "\\\""; break;
      case '\\': quoted += "\\\\"; break;
      case '&': quoted += "&amp;"; break;
      case '\n': quoted += "\\n"; break;
      default: quoted += letter;
    }
  }
  return quoted + '"';
}

}  // namespace reel::detail
