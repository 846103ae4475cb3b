#include "core/fork.hpp"

namespace reel::detail {
namespace {

// The child's thread has a new id, so it cannot unlock the gate, and takes a new one.
void enter_child() {
  ForkDelay::gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
  ++fork_generation;
}

[[maybe_unused]] const int fork_handlers =
    pthread_atfork([] { pthread_rwlock_wrlock(&ForkDelay::gate); },
                   [] { pthread_rwlock_unlock(&ForkDelay::gate); }, enter_child);

}  // namespace
}  // namespace reel::detail
