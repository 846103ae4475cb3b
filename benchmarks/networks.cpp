// Whole training steps, and inference.
#include <cmath>

#include "workload.hpp"

namespace bench {
namespace {

using namespace reel;

// Layers that take the next parameters in order of use, making them on the first pass.
class Layers {
 public:
  explicit Layers(bool trainable) : trainable_(trainable) {}

  void restart() { next_ = 0; }

  Tensor dense(const Tensor& x, std::int64_t units) {
    const Tensor weights = kernel({x.shape()[-1], units});
    return matmul(x, weights) + parameter({units}, 0.1);
  }

  Tensor conv(const Tensor& x, std::int64_t window, std::int64_t filters, std::int64_t stride = 1) {
    const std::int64_t pad = (window - 1) / 2;
    return reel::conv(x, kernel({window, window, x.shape()[-1], filters}),
                      {.strides = stride, .padding = {{pad, pad}, {pad, pad}}});
  }

  Tensor batch_norm(const Tensor& x) {
    const Tensor gain = parameter({x.shape()[-1]}, 0.1, 1);
    return reel::batch_norm(x, gain, parameter({x.shape()[-1]}, 0.1), 1e-5).output;
  }

  Tensor layer_norm(const Tensor& x) {
    const Tensor gain = parameter({x.shape()[-1]}, 0.1, 1);
    return reel::layer_norm(x, gain, parameter({x.shape()[-1]}, 0.1), 1e-5);
  }

  Tensor table(const Shape& shape) { return parameter(shape, 1); }

  Tensor kernel(const Shape& shape) {
    const std::int64_t fan_in = shape.size() / shape[-1];
    return parameter(shape, 1 / std::sqrt(static_cast<double>(fan_in)));
  }

 private:
  Tensor parameter(const Shape& shape, double spread, double centre = 0) {
    if (!trainable_) {
      if (next_ == constants_.size()) {
        constants_.push_back(data_.values(shape, spread, centre));
      }
      return constants_[next_++];
    }
    if (next_ == variables_.size()) {
      variables_.emplace_back(data_.values(shape, spread, centre));
    }
    return variables_[next_++];
  }

  bool trainable_;
  DataSource data_{101};
  Tensors constants_;
  std::vector<Variable> variables_;
  std::size_t next_ = 0;
};

using Network = Tensor (*)(Layers&, const Tensor&);

Tensor small_mlp(Layers& layers, const Tensor& x) {
  return layers.dense(tanh(layers.dense(tanh(layers.dense(x, 64)), 64)), 4);
}

Tensor mlp(Layers& layers, const Tensor& x) {
  return layers.dense(relu(layers.dense(relu(layers.dense(x, 256)), 128)), 10);
}

Tensor cnn(Layers& layers, const Tensor& images) {
  Tensor x = images;
  for (const int filters : {32, 64}) {
    x = max_pool(relu(layers.batch_norm(layers.conv(x, 3, filters))), 2);
  }
  return layers.dense(flatten(x), 10);
}

Tensor resnet(Layers& layers, const Tensor& images) {
  Tensor x = relu(layers.batch_norm(layers.conv(images, 3, 16)));
  for (const int width : {16, 16, 16, 32, 32, 32, 64, 64, 64}) {
    const int stride = width > x.shape()[-1] ? 2 : 1;
    Tensor y = relu(layers.batch_norm(layers.conv(x, 3, width, stride)));
    y = layers.batch_norm(layers.conv(y, 3, width));
    if (stride == 2) {
      x = layers.batch_norm(layers.conv(x, 1, width, 2));
    }
    x = relu(std::move(y) + x);
  }
  return layers.dense(mean(x, {1, 2}), 10);
}

Tensor lstm(Layers& layers, const Tensor& x) {
  constexpr std::int64_t units = 128;
  const Tensors steps = unstack(layers.dense(x, 4 * units));
  const Tensor recurrent = layers.kernel({units, 4 * units});
  Tensor h = zeros({x.shape()[1], units});
  Tensor c = h;
  Tensors outputs;
  for (const Tensor& step : steps) {
    const Tensors gates = split(step + matmul(h, recurrent), 4, 1);
    c = sigmoid(gates[1]) * c + sigmoid(gates[0]) * tanh(gates[2]);
    h = sigmoid(gates[3]) * tanh(c);
    outputs.push_back(h);
  }
  return layers.dense(stack(outputs), 10);
}

Tensor transformer(Layers& layers, const Tensor& tokens) {
  constexpr std::int64_t vocabulary = 256;
  constexpr std::int64_t width = 128;
  constexpr std::int64_t heads = 4;
  const std::int64_t batch = tokens.shape()[0];
  const std::int64_t length = tokens.shape()[1];
  Tensor x = gather(layers.table({vocabulary, width}), tokens);
  x += layers.table({length, width});
  for (int layer = 0; layer < 2; ++layer) {
    const Tensor mixed =
        reshape(layers.dense(layers.layer_norm(x), 3 * width), {batch, length, 3, heads, -1});
    const Tensors parts = unstack(transpose(mixed, {2, 0, 3, 1, 4}));
    const Tensor attended = attention(parts[0], parts[1], parts[2], {.causal = true});
    x += layers.dense(reshape(transpose(attended, {0, 2, 1, 3}), x.shape()), width);
    x += layers.dense(gelu_tanh(layers.dense(layers.layer_norm(x), 4 * width)), width);
  }
  return layers.dense(layers.layer_norm(x), vocabulary);
}

using Inputs = std::function<Tensors(DataSource&)>;

// A label for each item of the first `label_axes` axes.
Inputs labelled(const Shape& batch, int classes, int label_axes = 1) {
  return [=](DataSource& data) {
    return Tensors{data.values(batch),
                   data.labels(Shape(std::span(batch.begin(), label_axes)), classes)};
  };
}

Inputs tokens_and_labels(const Shape& batch) {
  return
      [=](DataSource& data) { return Tensors{data.labels(batch, 256), data.labels(batch, 256)}; };
}

template <class Optimizer>
Steps training_steps(Mode mode, Network network, Optimizer optimizer) {
  return in_mode(
      mode, [network, layers = Layers(true),
             held = std::make_shared<Optimizer>(std::move(optimizer))](const Tensors& in) mutable {
        layers.restart();
        Tape tape;
        Tensor loss = mean(sparse_softmax_cross_entropy(network(layers, in[0]), in[1]));
        held->minimize(tape, loss);
        return loss;
      });
}

Workload inference(const std::string& name, double bytes, Network network, const Shape& batch) {
  const auto prepare = [network](Mode mode) {
    return in_mode(mode, [network, layers = Layers(false)](const Tensors& in) mutable {
      layers.restart();
      return network(layers, in[0]);
    });
  };
  return {name,
          "inference",
          {.bytes = bytes},
          [=](DataSource& data) { return Tensors{data.values(batch)}; },
          prepare};
}

}  // namespace

Workloads network_workloads(double batch_scale, bool data_parallel) {
  const auto training = [=](const std::string& name, double flop, Network network,
                            const Inputs& inputs) {
    const auto prepare = [=](Mode mode) {
      const optim::Adam adam({.epsilon_after_correction = true});
      return data_parallel ? training_steps(mode, network, distributed::DataParallel(adam))
                           : training_steps(mode, network, adam);
    };
    return Workload{name, "training", {.flop = flop}, inputs, prepare};
  };
  const auto batch = [=](double usual) {
    return std::max<std::int64_t>(std::llround(usual * batch_scale), 1);
  };
  return {
      training("mlp_small", 9.67e5 * batch_scale, small_mlp, labelled({batch(32), 16}, 4)),
      training("mlp", 1.29e8 * batch_scale, mlp, labelled({batch(128), 784}, 10)),
      training("cnn", 1.46e9 * batch_scale, cnn, labelled({batch(64), 28, 28, 1}, 10)),
      training("resnet", 7.81e9 * batch_scale, resnet, labelled({batch(32), 32, 32, 3}, 10)),
      training("lstm", 4.98e8 * batch_scale, lstm, labelled({30, batch(32), 64}, 10, 2)),
      training("transformer", 2.72e9 * batch_scale, transformer,
               tokens_and_labels({batch(16), 64})),
      inference("mlp_infer", 9.44e5, mlp, {1, 784}),
  };
}

}  // namespace bench
