#pragma once

#include "support/support.hpp"

namespace reel::test {

// Runs a test in a graph of its own, with a session.
struct InGraph {
  Graph graph;
  Scope recording = graph.as_default();
  Session session{graph};
};

}  // namespace reel::test
