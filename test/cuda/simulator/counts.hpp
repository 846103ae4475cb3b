#pragma once

namespace reel::simulator {

// What the simulator has been asked for so far. Its plugin exports them as `reel_counts`.
struct Counts {
  long kernels = 0;  // launched one by one, the libraries' among them
  long graphs = 0;
  long waits = 0;  // of the host for a GPU
  long allocations = 0;
  long convolutions = 0;
  long attentions = 0;  // by cuDNN, and gradients too
  long bytes = 0;       // allocated now
  long collectives = 0;
  long libraries = 0;  // loaded now
};

}  // namespace reel::simulator
