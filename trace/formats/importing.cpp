#include "trace/formats/importing.hpp"

#include "core/limits.hpp"
#include "trace/graph/graph_state.hpp"

namespace reel::detail {

void ImportLimits::count_nodes(std::int64_t count) {
  constexpr std::int64_t most_added = 2'000'000;
  nodes_ += count;
  if (nodes_ > most_added + 16 * nodes_in_file_) {
    fail<BadGraph>("it expands past the limit of {} nodes and outputs", most_added);
  }
}

Nesting::Nesting(ImportLimits& limits) : limits_(limits) {
  if (limits_.depth_ == most_nesting) {
    fail<BadGraph>("its functions, branches and loops nest deeper than the limit of {}",
                   most_nesting);
  }
  ++limits_.depth_;
}

Tensor folded_input(const Tensor& x) {
  if (!x.has_value() || !body(x).recorded()) return x;
  // The scratch graph of a trial has constants of another, which may be running.
  if (current_context().recorder == listeners.recorder && listeners.recorder != nullptr) {
    graph_of(x)->prevent_feeding(endpoint_of(x).node);
  }
  return alias(x);
}

}  // namespace reel::detail
