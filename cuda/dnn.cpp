// A convolution can be put to cuDNN in several methods, each with other engines. The fastest is
// used.
#include "dnn.hpp"

#include <algorithm>
#include <climits>
#include <numeric>

#include "dnn_choice.hpp"
#include "dnn_staging.hpp"
#include "gpu.hpp"
#include "kernels.hpp"
#include "status.hpp"

namespace reel::detail::gpu {
namespace {

// `array` with its axes as cuDNN lists them. That needs at least two of space.
Array in_cudnn_order(const Array& array, int first, int channels, int space) {
  Shape shape{array.shape[first], array.shape[channels]};
  Dims strides{array.strides[first], array.strides[channels]};
  if (array.rank() == 3) {
    shape.push_back(1);
    strides.push_back(0);
  }
  for (int axis = space; axis < space + array.rank() - 2; ++axis) {
    shape.push_back(array.shape[axis]);
    strides.push_back(array.strides[axis]);
  }
  return view_of(array, shape, {strides});
}

Array images_for_cudnn(const Array& images) {
  return in_cudnn_order(images, 0, images.rank() - 1, 1);
}

dnn::Placed with_channels_last(DType dtype, const Shape& shape) {
  Dims strides(shape.rank(), 1);
  std::int64_t next = shape[1];
  for (int axis = shape.rank() - 1; axis >= 2; next *= shape[axis--]) {
    strides[axis] = next;
  }
  strides[0] = next;
  return {dtype, shape, strides};
}

// With a window of one cell that visits every pixel, it is a product of matrices.
bool is_product(const WindowAttributes& attributes, const Array& x, const Array& filter,
                const Array& y) {
  return filter.size == x.shape[-1] * y.shape[-1] && filter.shape[-2] == x.shape[-1] &&
         attributes.strides.size() == 1 && x.size / x.shape[-1] == y.size / y.shape[-1];
}

void convolve_as_product(Direction direction, const Array& x, const Array& filter, const Array& y,
                         const Finish& finish) {
  const auto matrix = [](Array array) {
    array.lay_out({array.size / array.shape[-1], array.shape[-1]});
    return array;
  };
  if (direction == Direction::forward) {
    multiply(matrix(x), matrix(filter), {false, false}, matrix(y), finish);
  } else if (direction == Direction::input_gradient) {
    multiply(matrix(y), matrix(filter), {false, true}, matrix(x));
  } else {
    multiply(matrix(x), matrix(y), {true, false}, matrix(filter));
  }
}

class ConvolutionJob {
 public:
  ConvolutionJob(Direction direction, const WindowAttributes& attributes, const Array& x,
                 const Array& filter, const Array& y, const Finish& finish)
      : direction_(direction),
        attributes_(attributes),
        x_(x),
        filter_(filter),
        y_(y),
        finish_(finish) {
    problem_.operation = direction == Direction::forward          ? dnn::Operation::convolve
                         : direction == Direction::input_gradient ? dnn::Operation::input_gradient
                                                                  : dnn::Operation::filter_gradient;
    problem_.repeats_bits = !allowances().nondeterminism;
    problem_.allows_tf32 = x.dtype == float32 && allowances().tf32;
    problem_.relu = finish.activation == Activation::relu ? dnn::Relu::built_in : dnn::Relu::none;
    if (x.rank() == 3) {
      add_axis({});
    }
    for (int k = 0; k < x.rank() - 2; ++k) {
      add_axis(resolve_window(attributes, k, x.shape[k + 1], filter.shape[k]));
    }
    for (const dnn::Role role : {dnn::x, dnn::filter, dnn::y, dnn::bias, dnn::addend}) {
      if (const std::optional<Array> array = array_for(role)) {
        problem_.arrays[role] = with_channels_last(x.dtype, array->shape);
      }
    }
  }

  bool fits_ints() const {
    const auto images = static_cast<double>(x_.shape[0] * x_.shape[-1]);
    constexpr std::int64_t most = INT_MAX - 1024;  // a tile may reach past the end
    return images * padded_pixels_ <= most && longest_reach_ <= most &&
           std::max(filter_.size, y_.size) <= most;
  }

  bool run() const {
    const SmallVector<Method, 8> methods = possible_methods();
    bool has_engine = false;
    const auto attempt = [&](int i) {
      // Not worth compiling, if the built-in one serves.
      const bool ran =
          (!has_engine || methods[i] != Method::relu_by_comparison) && run_by(methods[i]);
      has_engine = has_engine || (ran && methods[i] < Method::relu_by_comparison);
      return ran;
    };
    const std::optional<int> taken =
        dnn::run_one_method(problem_, static_cast<int>(methods.size()), choose(), attempt);
    if (!taken) {
      dnn::warn_of_refusal(fmt::format("a convolution of {} {} by {}{}", x_.dtype, x_.shape,
                                       filter_.shape,
                                       direction_ == Direction::forward ? "" : " in a gradient"));
    }
    return taken && methods[*taken] != Method::unfused;
  }

 private:
  enum class Method : std::uint8_t {
    product,
    as_it_lies,
    padded_beforehand,  // few engines pad the two ends differently
    channels_first,     // which most of the float32 engines want
    tiles,
    relu_by_comparison,  // which must be compiled
    unfused,             // the caller's job, and run here only to be timed
  };

  void add_axis(const WindowAxis& axis) {
    const std::int64_t reach = (axis.window - 1) * axis.dilation + 1;
    const std::int64_t room = axis.input + 2 * axis.pad_before - reach;
    const bool may_be_even = room >= 0 && room / axis.stride + 1 == axis.output;
    const std::int64_t pad_after = may_be_even ? axis.pad_before : axis.pad_after;
    problem_.pads_before.push_back(axis.pad_before);
    problem_.pads_after.push_back(pad_after);
    problem_.strides.push_back(axis.stride);
    problem_.dilations.push_back(axis.dilation);
    const std::int64_t padded = axis.pad_before + axis.input + pad_after;
    padded_pixels_ *= static_cast<double>(may_be_even ? axis.input : padded);
    longest_reach_ = std::max(longest_reach_, padded + reach + axis.dilation + axis.stride);
  }

  std::optional<Array> array_for(dnn::Role role) const {
    switch (role) {
      case dnn::x: return images_for_cudnn(x_);
      case dnn::y: return images_for_cudnn(y_);
      case dnn::filter: return in_cudnn_order(filter_, filter_.rank() - 1, filter_.rank() - 2, 0);
      case dnn::addend:
        return finish_.addend == nullptr
                   ? std::nullopt
                   : std::optional(images_for_cudnn(
                         view_of(*finish_.addend, y_.shape, {dense_strides(y_.shape)})));
      default: return finish_.bias == nullptr ? std::nullopt : std::optional(bias_as_image());
    }
  }

  Array bias_as_image() const {
    Shape shape(Dims(y_.rank(), 1));
    shape.set(-1, y_.shape[-1]);
    return images_for_cudnn(
        view_of(*finish_.bias, shape, {broadcast_strides(*finish_.bias, shape)}));
  }

  dnn::Choose choose() const {
    constexpr std::int64_t fewest_products = 1 << 20;
    return y_.size * (filter_.size / y_.shape[-1]) >= fewest_products ? dnn::Choose::fastest
                                                                      : dnn::Choose::first;
  }

  SmallVector<Method, 8> possible_methods() const {
    SmallVector<Method, 8> methods;
    if (is_product(attributes_, x_, filter_, y_)) {
      methods.push_back(Method::product);
    }
    methods.push_back(Method::as_it_lies);
    if (problem_.pads_before != problem_.pads_after) {
      methods.push_back(Method::padded_beforehand);
    }
    if (problem_.relu != dnn::Relu::none && x_.dtype != float32 &&
        choose() == dnn::Choose::fastest) {
      methods.push_back(Method::relu_by_comparison);
    }
    if (!finish_.is_empty()) {
      methods.push_back(Method::unfused);
    } else if (x_.dtype == float32) {
      methods.push_back(Method::channels_first);
      if (x_.rank() <= 4 && x_.shape[-1] == filter_.shape[-2]) {
        methods.push_back(Method::tiles);
      }
    }
    return methods;
  }

  bool run_by(Method method) const {
    switch (method) {
      case Method::product: convolve_as_product(direction_, x_, filter_, y_, finish_); return true;
      case Method::as_it_lies: return run_as(problem_, {});
      case Method::tiles: convolve_by_tiles(direction_, attributes_, x_, filter_, y_); return true;
      case Method::relu_by_comparison: {
        dnn::Problem problem = problem_;
        problem.relu = dnn::Relu::by_comparison;
        return run_as(problem, {});
      }
      case Method::unfused: return !dnn::is_timing() || run_unfused();
      default: return run_rearranged(method == Method::channels_first);
    }
  }

  bool run_unfused() const {
    if (!convolve_quickly(direction_, attributes_, x_, filter_, y_)) {
      return false;
    }
    finish_.apply_to(y_);
    return true;
  }

  bool run_rearranged(bool channels_first) const {
    dnn::Problem problem = problem_;
    Shape padded = problem.arrays[dnn::x].shape;
    Dims offsets(padded.rank());
    for (int k = 0; k < padded.rank() - 2; ++k) {
      if (problem.pads_before[k] != problem.pads_after[k]) {
        offsets[k + 2] = std::exchange(problem.pads_before[k], 0);
        padded.set(k + 2, offsets[k + 2] + padded[k + 2] + std::exchange(problem.pads_after[k], 0));
      }
    }
    problem.arrays[dnn::x] = with_channels_last(x_.dtype, padded);
    for (dnn::Placed& array : problem.arrays) {
      if (channels_first && array.is_present()) {
        array.strides = dense_strides(array.shape);
      }
    }
    return run_as(problem, offsets);
  }

  // `offsets` place the images in those of `problem`.
  bool run_as(const dnn::Problem& problem, const Dims& offsets) const {
    const dnn::Role result = direction_ == Direction::forward          ? dnn::y
                             : direction_ == Direction::input_gradient ? dnn::x
                                                                       : dnn::filter;
    dnn::Operands operands(problem);
    for (const dnn::Role role : {dnn::x, dnn::filter, dnn::y, dnn::bias, dnn::addend}) {
      if (const std::optional<Array> array = array_for(role)) {
        const Dims own = role == dnn::x ? offsets : Dims();
        role == result ? operands.write(role, *array, own) : operands.read(role, *array, own);
      }
    }
    if (!dnn::solve(problem, operands.addresses(), choose())) {
      return false;
    }
    operands.deliver();
    return true;
  }

  Direction direction_;
  const WindowAttributes& attributes_;
  const Array& x_;
  const Array& filter_;
  const Array& y_;
  const Finish& finish_;
  dnn::Problem problem_;  // with the channels last
  double padded_pixels_ = 1;
  std::int64_t longest_reach_ = 0;
};

}  // namespace

bool convolve_quickly(Direction direction, const WindowAttributes& attributes, const Array& x,
                      const Array& filter, const Array& y, const Finish& finish) {
  if (x.dtype != float64) {
    if (const ConvolutionJob job(direction, attributes, x, filter, y, finish); job.fits_ints()) {
      return job.run();
    }
  }
  if (!is_product(attributes, x, filter, y)) {
    return false;
  }
  convolve_as_product(direction, x, filter, y, finish);
  return true;
}

}  // namespace reel::detail::gpu
