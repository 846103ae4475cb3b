// The op table. An op supplies a row once; the tests in table_test.cpp run over every row.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "trace/in_graph.hpp"

namespace reel::test {

using Function = std::function<Tensor(const Tensors&)>;

struct Refusal {
  Tensors inputs;
  std::string message;
};

struct Row {
  std::string name;
  Function call;
  // Shares no code with reel. It gets, and gives, float64 for every floating-point type.
  Function reference;
  // Floating-point inputs are float64, and are tried as each type. They keep clear of kinks.
  std::vector<Tensors> samples;
  // Checked for values only: infinities, ties, and sizes too large to differentiate numerically.
  std::vector<Tensors> edge_cases{};
  std::vector<Refusal> refuses{};
  bool takes_integers = false;
  bool differentiable = true;
  // False if the call reads extents as numbers, or has effects that a session would prune.
  bool follows_shapes = true;
  double tolerance = 0;   // if rounding is not the only error
  bool same_bits = true;  // false if a recording adds up its gradients in another order
  bool exports = true;    // false if TensorFlow has nothing like it
};

using Rows = std::vector<Row>;

Rows elementwise_rows();
Rows array_rows();
Rows sequence_rows();
Rows selection_rows();
Rows matrix_rows();
Rows network_rows();
Rows window_rows();
Rows image_rows();
Rows state_rows();
Rows flow_rows();
Rows collective_rows();

// For primitives that compute no numbers. Each records some in the default graph and checks what
// they do. It gives the ops of any plan that it has looked into.
using GraphRow = Names (*)(const InGraph&);
std::vector<GraphRow> graph_rows();

// The ops that the table of rewrite rules expects in plans.
Names steps_of_rule_rows();

}  // namespace reel::test
