// Ops that memory should limit, each beside the machine's bandwidth.
#pragma once

namespace bench {

// Times each op for about `seconds`, and prints a table.
void print_families(double seconds);

}  // namespace bench
