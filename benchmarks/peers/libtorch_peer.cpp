// The workloads short enough for Python's overhead to matter, in libtorch. Mode: eager.
// docs/performance.md has the command that compiles this file.

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/generated/variable_factories.h>
#include <torch/version.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <functional>
#include <iostream>
#include <map>
#include <string>
#include <vector>

namespace {

using at::Tensor;
using Tensors = std::vector<Tensor>;
using Clock = std::chrono::steady_clock;

// First tensor numbers, as in workloads.md.
constexpr int later_inputs = 1, first_inputs = 51, first_parameter = 101, check_weights = 1001;
constexpr double shortest_sample = 1e-3;  // seconds

double batch_scale = 1;

uint32_t hash(uint32_t tensor, uint32_t element) {
  uint32_t h = element + tensor * 0x9E3779B9u;
  h = (h ^ h >> 16) * 0x85EBCA6Bu;
  h = (h ^ h >> 13) * 0xC2B2AE35u;
  return h ^ h >> 16;
}

Tensor values(int tensor, at::IntArrayRef shape, double scale = 1, double offset = 0) {
  Tensor result = torch::empty(shape);
  float* data = result.data_ptr<float>();
  for (uint32_t i = 0; i < result.numel(); ++i) {
    data[i] = static_cast<float>(offset + scale * ((hash(tensor, i) >> 8) * 0x1p-23 - 1));
  }
  return result;
}

Tensor labels(int tensor, int count, int classes) {
  Tensor result = torch::empty({count}, at::kLong);
  for (int i = 0; i < count; ++i) {
    result.data_ptr<int64_t>()[i] = hash(tensor, i) % classes;
  }
  return result;
}

Tensors dense_layers(const std::vector<int>& widths) {
  Tensors parameters;
  int tensor = first_parameter;
  for (size_t i = 1; i < widths.size(); ++i) {
    parameters.push_back(
        values(tensor++, {widths[i - 1], widths[i]}, 1 / std::sqrt(widths[i - 1])));
    parameters.push_back(values(tensor++, {widths[i]}, 0.1));
  }
  return parameters;
}

Tensors differentiable(Tensors tensors) {
  for (Tensor& tensor : tensors) {
    tensor.requires_grad_();
  }
  return tensors;
}

using Activation = Tensor& (*)(Tensor&);

Tensor mlp(const Tensors& p, const Tensor& x, Activation activate) {
  Tensor first = at::addmm(p[1], x, p[0]);
  Tensor second = at::addmm(p[3], activate(first), p[2]);
  return at::addmm(p[5], activate(second), p[4]);
}

// Calls the fused kernel, which torch::optim::Adam does not.
class Adam {
 public:
  explicit Adam(const Tensors& parameters) : counts_(parameters.size(), torch::zeros({})) {
    for (const Tensor& parameter : parameters) {
      means_.push_back(at::zeros_like(parameter));
      variances_.push_back(at::zeros_like(parameter));
    }
  }

  void update(const Tensors& parameters, const Tensors& gradients) {
    at::NoGradGuard no_grad;
    *counts_[0].data_ptr<float>() += 1;
    at::_fused_adam_(parameters, gradients, means_, variances_, {}, counts_, 1e-3, 0.9, 0.999,
                     /*weight_decay=*/0, 1e-8, /*amsgrad=*/false, /*maximize=*/false);
  }

 private:
  Tensors counts_, means_, variances_;
};

enum class Kind { forward, gradient, training };

struct Workload {
  Kind kind;
  std::function<Tensors(int first_tensor)> inputs;
  std::function<void(const Tensors& inputs, Tensors& outputs)> step;
};

Workload add_tiny() {
  return {Kind::forward, [](int t) { return Tensors{values(t, {8}), values(t + 1, {8})}; },
          [](const Tensors& in, Tensors& out) { out[0] = in[0] + in[1]; }};
}

Workload matmul_64() {
  return {Kind::forward,
          [](int t) { return Tensors{values(t, {64, 64}), values(t + 1, {64, 64})}; },
          [](const Tensors& in, Tensors& out) { out[0] = at::mm(in[0], in[1]); }};
}

Workload chain_grad() {
  auto inputs = [](int t) {
    return differentiable(
        {values(t, {16}), values(t + 1, {16}, 0.05, 1), values(t + 2, {16}, 0.01)});
  };
  auto step = [](const Tensors& in, Tensors& out) {
    Tensor y = in[0];
    for (int i = 0; i < 33; ++i) {
      y = at::tanh(y * in[1]) + in[2];
    }
    out = torch::autograd::grad({(y * in[1]).sum()}, in);
  };
  return {Kind::gradient, inputs, step};
}

Workload mlp_infer() {
  Tensors p = dense_layers({784, 256, 128, 10});
  // Stored as nn::Linear stores them, which is faster for one row.
  for (Tensor& parameter : p) {
    parameter = parameter.t().contiguous().t();
  }
  auto step = [p](const Tensors& in, Tensors& out) { out[0] = mlp(p, in[0], at::relu_); };
  return {Kind::forward, [](int t) { return Tensors{values(t, {1, 784})}; }, step};
}

Workload mlp_training(int batch, const std::vector<int>& widths, Activation activate) {
  batch = std::max(1, static_cast<int>(std::lround(batch * batch_scale)));
  auto inputs = [=](int t) {
    return Tensors{values(t, {batch, widths.front()}), labels(t + 1, batch, widths.back())};
  };
  Tensors p = differentiable(dense_layers(widths));
  auto step = [p, activate, adam = Adam(p)](const Tensors& in, Tensors& out) mutable {
    out[0] = at::cross_entropy_loss(mlp(p, in[0], activate), in[1]);
    adam.update(p, torch::autograd::grad({out[0]}, p));
  };
  return {Kind::training, inputs, step};
}

const std::map<std::string, Workload (*)()> workloads = {
    {"add_tiny", add_tiny},
    {"chain_grad", chain_grad},
    {"matmul_64", matmul_64},
    {"mlp_small", [] { return mlp_training(32, {16, 64, 64, 4}, at::tanh_); }},
    {"mlp", [] { return mlp_training(128, {784, 256, 128, 10}, at::relu_); }},
    {"mlp_infer", mlp_infer},
};

double weighted_sum(const Tensors& outputs) {
  double sum = 0;
  int tensor = check_weights;
  for (const Tensor& output : outputs) {
    sum += (output.to(at::kDouble) * values(tensor++, output.sizes())).sum().item<double>();
  }
  return sum;
}

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

class Benchmark {
 public:
  explicit Benchmark(Workload (*make)()) : workload_(make()) {
    inputs_ = workload_.inputs(first_inputs);
    first_call_ = sample(1);
    inputs_ = workload_.inputs(later_inputs);
    sample(2);
    check_ = workload_.kind == Kind::training ? outputs_[0].item<double>() : weighted_sum(outputs_);
  }

  void report(double seconds) {
    const auto start = Clock::now();
    std::vector<double> samples;
    while (samples.empty() || seconds_since(start) < seconds) {
      const double elapsed = sample(count_);
      if (elapsed < shortest_sample) {
        count_ *= 2;
      } else {
        samples.push_back(elapsed / count_);
      }
    }
    std::ranges::sort(samples);
    const double median = (samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2;
    std::printf(R"({"version": "%s", "seconds": %.6g, "check": %.12g, "first_call": %.6g})",
                TORCH_VERSION, median, check_, first_call_);
  }

 private:
  double sample(int count) {
    c10::InferenceMode guard(workload_.kind == Kind::forward);
    const auto start = Clock::now();
    for (int i = 0; i < count; ++i) {
      workload_.step(inputs_, outputs_);
    }
    return seconds_since(start);
  }

  Workload workload_;
  Tensors inputs_, outputs_ = Tensors(1);
  double first_call_, check_;
  int count_ = 1;
};

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const bool scaled = arguments.size() == 5 && arguments[3] == "--batch-scale";
  if (scaled) {
    batch_scale = std::stod(arguments[4]);
  }
  if ((arguments.size() != 3 && !scaled) || arguments[0] != "--serve" ||
      arguments[1] != "--threads") {
    std::fprintf(stderr, "usage: %s --serve --threads N [--batch-scale X]\n", argv[0]);
    return 2;
  }
  at::globalContext().setFlushDenormal(true);  // before the worker threads start
  at::set_num_threads(std::stoi(arguments[2]));

  std::map<std::string, Benchmark> benchmarks;
  std::string name, mode;
  for (double seconds; std::cin >> name >> mode >> seconds;) {
    if (workloads.contains(name) && mode == "eager") {
      benchmarks.try_emplace(name, workloads.at(name)).first->second.report(seconds);
    } else {
      std::printf(R"({"version": "%s", "skip": "left to PyTorch's Python API"})", TORCH_VERSION);
    }
    std::printf("\n");
    std::fflush(stdout);
  }
}
