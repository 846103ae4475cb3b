#pragma once

#include <exception>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

#pragma GCC visibility push(default)
namespace reel {

/// The base of every error that reel throws. The derived types tell the kind.
class Error : public std::exception {
 public:
  /// An error whose `what()` is `message`.
  explicit Error(std::string message) : message_(std::move(message)) {}

  /// What went wrong, with the values involved.
  const char* what() const noexcept override { return message_.c_str(); }

  /// Adds context around the message, so that the error can be rethrown with its kind intact.
  void surround(std::string_view before, std::string_view after = {}) {
    message_.insert(0, before).append(after);
  }

 private:
  std::string message_;
};

/// An argument has the wrong shape, type or value.
struct InvalidArgument : Error {
  using Error::Error;
};

/// A name, key or file does not exist.
struct NotFound : Error {
  using Error::Error;
};

/// The call is not possible in the present state, such as a read of an uninitialized variable.
struct FailedPrecondition : Error {
  using Error::Error;
};

/// An input has no more elements.
struct OutOfRange : Error {
  using Error::Error;
};

/// A file is cut short or damaged.
struct DataLoss : Error {
  using Error::Error;
};

/// Disk space ran out, or memory for an op, a tensor or a copy of its elements. `std::bad_alloc`
/// comes only where there is no room for bookkeeping, such as a name or a message.
struct ResourceExhausted : Error {
  using Error::Error;
};

/// The work was stopped on request.
struct Cancelled : Error {
  using Error::Error;
};

/// The work did not end in the time allowed.
struct DeadlineExceeded : Error {
  using Error::Error;
};

/// The request is valid, but reel cannot do it.
struct Unimplemented : Error {
  using Error::Error;
};

/// Receives the text of each warning, on the thread that caused it.
using WarningHandler = std::function<void(std::string_view)>;

/// Sends warnings to `handler` and returns the one it replaces. The first handler writes to
/// standard error; an empty one drops warnings.
WarningHandler set_warning_handler(WarningHandler handler);

}  // namespace reel
#pragma GCC visibility pop
