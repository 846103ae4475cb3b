#include <reel/layers.hpp>

#include <reel/control_flow.hpp>
#include <reel/random.hpp>

#include "base/settings.hpp"
#include "core/placement.hpp"
#include "nn/channels.hpp"

namespace reel::nn {

using namespace detail;

namespace {

template <class Options>
std::pair<Variable, Variable> kernel_and_bias(const Shape& kernel, std::int64_t outputs,
                                              DType dtype, const Options& options,
                                              std::string_view name = "kernel") {
  return {get_variable(name, kernel,
                       {.dtype = dtype,
                        .initializer = options.kernel_initializer,
                        .trainable = options.trainable,
                        .regularizer = options.kernel_regularizer,
                        .constraint = options.kernel_constraint}),
          options.use_bias ? get_variable("bias", {outputs},
                                          {dtype, options.bias_initializer, options.trainable})
                           : Variable()};
}

Tensor finish(Tensor product, const Variable& bias, const Activation& activation) {
  if (bias.defined()) {
    product = std::move(product) + bias;
  }
  return activation ? activation(std::move(product)) : product;
}

// Such as "conv2d".
std::string conv_name(const Tensor& x, std::string_view start, std::string_view end = "") {
  if (x.rank() < 3 || x.rank() > 5) {
    fail("conv: needs an input of rank 3, 4 or 5, got {}", describe(x));
  }
  channels_of(x, "conv");
  return std::string(start).append({static_cast<char>('0' + x.rank() - 2), 'd'}).append(end);
}

Shape kernel_shape(const Tensor& x, const PerAxis& window, std::int64_t rows,
                   std::int64_t columns) {
  Shape shape = window.expand(x.rank() - 2);
  shape.push_back(rows);
  shape.push_back(columns);
  return shape;
}

double checked_rate(double rate) {
  if (rate >= 0 && rate < 1) {
    return rate;
  }
  fail("dropout: the rate must be in [0, 1), got {}", rate);
}

}  // namespace

Dense::Dense(std::int64_t units, DenseOptions options)
    : units_(positive_count(units, "dense: the units")), options_(std::move(options)) {}

Tensor Dense::operator()(const Tensor& x) {
  const std::int64_t channels = channels_of(x, "dense");
  const Building building(*this, options_.name, "dense", Builds::on_first_call);
  if (building) {
    std::tie(kernel_, bias_) = kernel_and_bias({channels, units_}, units_, x.dtype(), options_);
  }
  require_channels(x, kernel_, kernel_.shape()[0]);
  return finish(matmul(x, kernel_), bias_, options_.activation);
}

Conv::Conv(std::int64_t filters, PerAxis window, ConvOptions options)
    : filters_(positive_count(filters, "conv: the filters")),
      window_(std::move(window)),
      options_(std::move(options)) {}

Tensor Conv::operator()(const Tensor& x) {
  const Building building(*this, options_.name, conv_name(x, "conv"), Builds::on_first_call);
  if (building) {
    std::tie(kernel_, bias_) = kernel_and_bias(kernel_shape(x, window_, x.shape()[-1], filters_),
                                               filters_, x.dtype(), options_);
  }
  require_channels(x, kernel_, kernel_.shape()[-2]);
  return finish(reel::conv(x, kernel_, {options_.strides, options_.padding, options_.dilations}),
                bias_, options_.activation);
}

ConvTranspose::ConvTranspose(std::int64_t filters, PerAxis window, ConvOptions options)
    : filters_(positive_count(filters, "conv_transpose: the filters")),
      window_(std::move(window)),
      options_(std::move(options)) {}

Tensor ConvTranspose::operator()(const Tensor& x) {
  const Building building(*this, options_.name, conv_name(x, "conv", "_transpose"),
                          Builds::on_first_call);
  if (building) {
    std::tie(kernel_, bias_) = kernel_and_bias(kernel_shape(x, window_, filters_, x.shape()[-1]),
                                               filters_, x.dtype(), options_);
  }
  require_channels(x, kernel_, kernel_.shape()[-1]);
  return finish(
      reel::conv_transpose(x, kernel_, {options_.strides, options_.padding, options_.dilations}),
      bias_, options_.activation);
}

DepthwiseConv::DepthwiseConv(std::int64_t multiplier, PerAxis window, ConvOptions options)
    : multiplier_(positive_count(multiplier, "depthwise_conv: the multiplier")),
      window_(std::move(window)),
      options_(std::move(options)) {}

Tensor DepthwiseConv::operator()(const Tensor& x) {
  const Building building(*this, options_.name, conv_name(x, "depthwise_conv"),
                          Builds::on_first_call);
  if (building) {
    const std::int64_t channels = x.shape()[-1];
    std::tie(kernel_, bias_) =
        kernel_and_bias(kernel_shape(x, window_, channels, multiplier_), channels * multiplier_,
                        x.dtype(), options_, "depthwise_kernel");
  }
  require_channels(x, kernel_, kernel_.shape()[-2]);
  return finish(
      reel::depthwise_conv(x, kernel_, {options_.strides, options_.padding, options_.dilations}),
      bias_, options_.activation);
}

Embedding::Embedding(std::int64_t count, std::int64_t width, EmbeddingOptions options)
    : shape_{positive_count(count, "embedding: the count"),
             positive_count(width, "embedding: the width")},
      options_(std::move(options)) {}

Tensor Embedding::operator()(const Tensor& ids) {
  const Building building(*this, options_.name, "embedding", Builds::on_first_call);
  if (building) {
    table_ = get_variable("embeddings", shape_,
                          {options_.dtype, options_.initializer, options_.trainable});
  }
  return gather(table_, ids);
}

Tensor dropout(const Tensor& x, double rate, const Training& training,
               const std::optional<Sizes>& noise_shape) {
  if (checked_rate(rate) == 0 || !training.may_be()) {
    return x;
  }
  const auto dropped = [&] {
    return composed("dropout", [&] {
      require(x, Accepts::floats);
      const RunningOn there(scope_beside(x));
      return where(random::uniform(noise_shape ? *noise_shape : shape_of(x)) >= rate,
                   x * (1 / (1 - rate)), 0);
    });
  };
  return training.flag().defined() ? cond(training.flag(), dropped, [&] { return x; }) : dropped();
}

Dropout::Dropout(double rate) : rate_(checked_rate(rate)) {}

Tensor crelu(const Tensor& x) { return concat({relu(x), relu(-x)}, -1); }

Tensor PReLU::operator()(const Tensor& x) {
  const std::int64_t channels = channels_of(x, "PReLU");
  const Building building(*this, name_, "p_re_lu", Builds::on_first_call);
  if (building) {
    alpha_ = get_variable("alpha", {channels}, {x.dtype(), init::zeros()});
  }
  require_channels(x, alpha_, alpha_.shape()[0]);
  return where(x > 0, x, x * alpha_);
}

}  // namespace reel::nn
