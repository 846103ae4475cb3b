// A workload: a step to time, with inputs that every library can make alike.
#pragma once

#include <chrono>
#include <functional>

#include <string>
#include <vector>

#include <reel/reel.hpp>

namespace bench {

using Tensors = std::vector<reel::Tensor>;

// Where all data is made.
inline reel::Device device;

// Makes numbered tensors from a hash of their number and each element's position.
class DataSource {
 public:
  explicit DataSource(std::uint32_t first_number) : next_(first_number) {}

  // Spread evenly over centre +- spread.
  reel::Tensor values(const reel::Shape& shape, double spread = 1, double centre = 0);
  reel::Tensor labels(const reel::Shape& shape, int classes, int lowest = 0);

 private:
  std::uint32_t next_;
};

struct Steps {
  // Runs `count` steps on the same inputs, and returns the outputs of the last.
  std::function<Tensors(const Tensors& inputs, std::int64_t count)> run;
  std::function<std::string(const Tensors& inputs)> explain{};  // if they are replayed
};

enum class Suite : std::uint8_t { small, gpu_models, cpu_models };

enum class Mode : std::uint8_t { eager, replay };

// The least that a step must do, in whichever of the two limits it.
struct Work {
  double flop = 0;
  double bytes = 0;  // each input read once, and each output written once
};

struct Workload {
  std::string name;
  std::string group;
  Work work;
  std::function<Tensors(DataSource&)> inputs;
  // Makes the parameters and the step.
  std::function<Steps(Mode)> prepare;
  Suite suite = Suite::small;
};

// The loop is compiled with the step, so that timing adds no indirect call to it.
template <class Step>
Steps repeated(Step step) {
  return {[step = std::move(step)](const Tensors& inputs, std::int64_t count) mutable {
    for (; count > 1; --count) {
      step(inputs);
    }
    return Tensors{step(inputs)};
  }};
}

// `step` takes the inputs and returns a tensor or a vector of them.
template <class Step>
Steps in_mode(Mode mode, Step step) {
  if (mode == Mode::eager) return repeated(std::move(step));
  const auto traced = reel::trace(std::move(step));
  return {repeated(traced).run, [traced](const Tensors& inputs) { return traced.explain(inputs); }};
}

template <class Action>
double seconds_for(const Action& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double median(std::vector<double> samples);

using Workloads = std::vector<Workload>;

Workloads kernel_workloads();
Workloads network_workloads(double batch_scale, bool data_parallel = false);
Workloads model_workloads(bool shrink);
Workloads cpu_model_workloads(bool shrink);

// What recording and planning a traced BERT-base for another sentence length takes.
void print_cost_of_new_lengths(bool shrink);

// A workload that has run the steps that give its check number.
class Started {
 public:
  // Step 1 has inputs of its own, which exposes a trace that keeps them.
  Started(const Workload& workload, Mode mode);

  reel::Timing measure(double seconds) const;

  double first_call = 0;
  double check = 0;  // shows whether another library computed the same

 private:
  Steps steps_;
  Tensors inputs_;
  int burst_;  // the fewest steps between two waits for the device
};

}  // namespace bench
