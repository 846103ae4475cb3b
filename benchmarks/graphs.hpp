// What graphs and sessions cost, apart from their ops.
#pragma once

namespace bench {

// Prints the times of the smallest runs, and of building long graphs.
void print_graph_costs(double seconds);

}  // namespace bench
