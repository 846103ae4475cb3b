#pragma once

#include <exception>
#include <typeinfo>

#include <reel/error.hpp>

namespace reel::detail {

// Throws an error that was kept to be thrown again, perhaps on several threads. Handlers add to the
// message of one of reel's, so each gets a copy.
[[noreturn]] inline void throw_kept(const std::exception_ptr& kept) try {
  std::rethrow_exception(kept);
} catch (const Error& error) {
  const auto throw_if = [&]<class... Kind>() {
    ((typeid(error) == typeid(Kind) ? throw Kind(error.what()) : void()), ...);
  };
  throw_if.operator()<Error, InvalidArgument, NotFound, FailedPrecondition, OutOfRange, DataLoss,
                      ResourceExhausted, Cancelled, DeadlineExceeded, Unimplemented>();
  throw;  // a user's own kind, which a copy would lose
}

}  // namespace reel::detail
