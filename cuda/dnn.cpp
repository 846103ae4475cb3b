// cuDNN lists axes as batch, channels, space, whatever their order in memory, and needs two of
// space.
#include "dnn.hpp"

#include <cudnn.h>

#include <algorithm>
#include <array>
#include <climits>
#include <numeric>
#include <optional>
#include <vector>

#include "core/recent.hpp"
#include "gpu.hpp"
#include "kernels.hpp"
#include "status.hpp"

namespace reel::detail::gpu {
namespace {

void check_cudnn(cudnnStatus_t status, const char* doing) {
  if (status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED ||
      status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED) {
    fail<ResourceExhausted>("out of memory while {}", doing);
  }
  if (status != CUDNN_STATUS_SUCCESS) {
    fail<FailedPrecondition>("cuDNN failed while {}: {}", doing, cudnnGetErrorString(status));
  }
}

template <class Handle, cudnnStatus_t (*create)(Handle*), cudnnStatus_t (*destroy)(Handle)>
struct Described {
  Described() { check_cudnn(create(&handle), "describing a convolution"); }
  Described(const Described&) = delete;
  Described& operator=(const Described&) = delete;
  ~Described() {
    if (destroy(handle) != CUDNN_STATUS_SUCCESS) {
      try_to_warn("cuDNN could not free a descriptor");
    }
  }
  operator Handle() const { return handle; }

  Handle handle = nullptr;
};

using Images =
    Described<cudnnTensorDescriptor_t, cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor>;

// A convolution in cuDNN's numbers.
struct Problem {
  bool operator==(const Problem&) const = default;

  Direction direction;
  cudnnDataType_t type;
  cudnnMathType_t math;
  std::vector<int> x;
  std::vector<int> filter;
  std::vector<int> y;
  std::vector<int> pads;
  std::vector<int> strides;
  std::vector<int> dilations;
};

void describe_images(const Images& images, cudnnDataType_t type, const std::vector<int>& extents) {
  std::vector<int> strides(extents.size(), 1);
  int next = extents[1];
  for (std::size_t axis = extents.size(); axis-- > 2; next *= extents[axis]) {
    strides[axis] = next;
  }
  strides[0] = next;
  check_cudnn(cudnnSetTensorNdDescriptor(images, type, static_cast<int>(extents.size()),
                                         extents.data(), strides.data()),
              "describing images");
}

class Convolver {
 public:
  Convolver(cudnnHandle_t handle, const Problem& p)
      : handle_(handle), direction_(p.direction), math_(p.math) {
    describe_images(x_, p.type, p.x);
    describe_images(y_, p.type, p.y);
    const char* doing = "describing a convolution";
    check_cudnn(cudnnSetFilterNdDescriptor(filter_, p.type, CUDNN_TENSOR_NHWC,
                                           static_cast<int>(p.filter.size()), p.filter.data()),
                doing);
    check_cudnn(cudnnSetConvolutionNdDescriptor(how_, static_cast<int>(p.pads.size()),
                                                p.pads.data(), p.strides.data(), p.dilations.data(),
                                                CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT),
                doing);
    check_cudnn(cudnnSetConvolutionGroupCount(how_, p.x[1] / p.filter[1]), doing);
    check_cudnn(cudnnSetConvolutionMathType(how_, p.math), doing);
    if (direction_ == Direction::forward) {
      choose<cudnnConvolutionFwdAlgoPerf_t>(cudnnGetConvolutionForwardAlgorithm_v7,
                                            cudnnGetConvolutionForwardWorkspaceSize, x_, filter_,
                                            how_, y_);
    } else if (direction_ == Direction::input_gradient) {
      choose<cudnnConvolutionBwdDataAlgoPerf_t>(cudnnGetConvolutionBackwardDataAlgorithm_v7,
                                                cudnnGetConvolutionBackwardDataWorkspaceSize,
                                                filter_, y_, how_, x_);
    } else {
      choose<cudnnConvolutionBwdFilterAlgoPerf_t>(cudnnGetConvolutionBackwardFilterAlgorithm_v7,
                                                  cudnnGetConvolutionBackwardFilterWorkspaceSize,
                                                  x_, y_, how_, filter_);
    }
  }

  bool has_algorithm() const { return !candidates_.empty(); }

  // An algorithm that was ranked may still be refused, and then the next is tried.
  bool run(void* x, void* filter, void* y) {
    for (; has_algorithm(); candidates_.erase(candidates_.begin())) {
      const cudnnStatus_t status = run_by(candidates_.front(), x, filter, y);
      if (CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED) {
        continue;
      }
      check_cudnn(status, "convolving");
      return true;
    }
    return false;
  }

 private:
  struct Candidate {
    int algorithm;
    cudnnMathType_t math;
    std::size_t workspace;
  };

  cudnnStatus_t run_by(Candidate candidate, void* x, void* filter, void* y) const {
    const auto [algorithm, math, workspace] = candidate;
    check_cudnn(cudnnSetConvolutionMathType(how_, math), "convolving");
    const Temporary room(uint8, {static_cast<std::int64_t>(workspace)});
    const float one = 1;
    const float zero = 0;
    if (direction_ == Direction::forward) {
      return cudnnConvolutionForward(handle_, &one, x_, x, filter_, filter, how_,
                                     static_cast<cudnnConvolutionFwdAlgo_t>(algorithm), room.data,
                                     workspace, &zero, y_, y);
    }
    if (direction_ == Direction::input_gradient) {
      return cudnnConvolutionBackwardData(handle_, &one, filter_, filter, y_, y, how_,
                                          static_cast<cudnnConvolutionBwdDataAlgo_t>(algorithm),
                                          room.data, workspace, &zero, x_, x);
    }
    return cudnnConvolutionBackwardFilter(handle_, &one, x_, x, y_, y, how_,
                                          static_cast<cudnnConvolutionBwdFilterAlgo_t>(algorithm),
                                          room.data, workspace, &zero, filter_, filter);
  }

  // Those in cuDNN's ranking that are repeatable, with the greediest last. Each runs with the math
  // type that it was ranked for, unless that would round its inputs unasked.
  template <class Result>
  void choose(auto* rank, auto* find_workspace, const auto&... descriptors) {
    constexpr std::size_t largest_workspace = std::size_t{1} << 30;
    std::array<Result, 16> results{};
    int count = 0;
    const cudnnStatus_t status =
        rank(handle_, descriptors..., results.size(), &count, results.data());
    if (CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED) {
      return;
    }
    check_cudnn(status, "choosing an algorithm");
    std::vector<Candidate> greedy;
    for (const Result& result : std::span(results.data(), count)) {
      const cudnnMathType_t math =
          math_ == CUDNN_FMA_MATH || result.mathType == CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION
              ? math_
              : result.mathType;
      check_cudnn(cudnnSetConvolutionMathType(how_, math), "choosing an algorithm");
      std::size_t workspace = 0;
      if (result.status == CUDNN_STATUS_SUCCESS && result.determinism == CUDNN_DETERMINISTIC &&
          find_workspace(handle_, descriptors..., result.algo, &workspace) ==
              CUDNN_STATUS_SUCCESS) {
        (workspace <= largest_workspace ? candidates_ : greedy)
            .push_back({result.algo, math, workspace});
      }
    }
    candidates_.insert(candidates_.end(), greedy.begin(), greedy.end());
  }

  cudnnHandle_t handle_;
  Direction direction_;
  cudnnMathType_t math_;
  Images x_;
  Images y_;
  Described<cudnnFilterDescriptor_t, cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor>
      filter_;
  Described<cudnnConvolutionDescriptor_t, cudnnCreateConvolutionDescriptor,
            cudnnDestroyConvolutionDescriptor>
      how_;
  std::vector<Candidate> candidates_;
};

struct Dnn {
  Dnn() { check_cudnn(cudnnCreate(&handle), "starting"); }

  bool give_up() {
    if (!std::exchange(has_warned, true)) {
      warn("cuDNN has no repeatable algorithm for a convolution, so a far slower kernel runs");
    }
    return false;
  }

  cudnnHandle_t handle = nullptr;
  Recent<Problem, Convolver, 256> convolvers;
  bool has_warned = false;
};

// cuDNN pads both ends alike. Where that gives other windows, the images are padded beforehand.
struct Geometry {
  Geometry(const WindowAttributes& attributes, const Shape& x, const Shape& filter)
      : padded(x), offsets(x.rank()) {
    for (int k = 0; k < x.rank() - 2; ++k) {
      WindowAxis& axis = axes.emplace_back(resolve_window(attributes, k, x[k + 1], filter[k]));
      const std::int64_t reach = (axis.window - 1) * axis.dilation + 1;
      const std::int64_t room = axis.input + 2 * axis.pad_before - reach;
      if (room >= 0 && room / axis.stride + 1 == axis.output) {
        continue;
      }
      offsets[k + 1] = std::exchange(axis.pad_before, 0);
      padded.set(k + 1, axis.input += offsets[k + 1] + axis.pad_after);
    }
    if (axes.size() == 1) {
      axes.insert(axes.begin(), WindowAxis());
    }
  }

  bool fits_ints() const {
    const double size = std::accumulate(padded.begin(), padded.end(), 1.0, std::multiplies());
    return size <= INT_MAX && std::ranges::all_of(axes, [](const WindowAxis& axis) {
             return axis.input + 2 * axis.pad_before + axis.window * axis.dilation + axis.stride <=
                    INT_MAX;
           });
  }

  std::vector<int> list(std::initializer_list<std::int64_t> first,
                        std::int64_t WindowAxis::* number) const {
    std::vector<int> numbers(first.begin(), first.end());
    for (const WindowAxis& axis : axes) {
      numbers.push_back(static_cast<int>(axis.*number));
    }
    return numbers;
  }

  std::vector<WindowAxis> axes;
  Shape padded;
  Dims offsets;  // of the images in the padded ones
};

// An array that cuDNN reads or writes: where it lies, or in a copy that is laid out as it needs.
class Staged {
 public:
  // `offsets` place `array` in one of `shape`, with zeros around it.
  Staged(const Array& array, bool is_result, const Shape& shape, const Dims& offsets)
      : array_(array), is_result_(is_result) {
    if (array.contiguous && array.shape == shape &&
        reinterpret_cast<std::uintptr_t>(array.data) % 16 == 0) {
      return;
    }
    const Temporary& copy = copy_.emplace(array.dtype, shape);
    inside_ = view_of(copy, array.shape,
                      {copy.strides, std::inner_product(offsets.begin(), offsets.end(),
                                                        copy.strides.begin(), std::int64_t{0})});
    if (is_result) {
      return;
    }
    if (array.shape != shape) {
      clear(copy);
    }
    copy_within(array, inside_);
  }

  void* data() const { return copy_ ? copy_->data : array_.data; }

  void deliver() const {
    if (copy_ && is_result_) {
      copy_within(inside_, array_);
    }
  }

 private:
  Array array_;
  bool is_result_;
  std::optional<Temporary> copy_;
  Array inside_;
};

}  // namespace

bool convolve_by_cudnn(Direction direction, const WindowAttributes& attributes, const Array& x,
                       const Array& filter, const Array& y) {
  const Geometry geometry(attributes, x.shape, filter.shape);
  if (x.dtype == float64 || !geometry.fits_ints() || std::max(filter.size, y.size) > INT_MAX) {
    return false;
  }
  const Problem problem{
      direction,
      x.dtype == float32   ? CUDNN_DATA_FLOAT
      : x.dtype == float16 ? CUDNN_DATA_HALF
                           : CUDNN_DATA_BFLOAT16,
      // The default allows TF32.
      x.dtype == float32 && !allowances().tf32 ? CUDNN_FMA_MATH : CUDNN_TENSOR_OP_MATH,
      geometry.list({x.shape[0], x.shape[-1]}, &WindowAxis::input),
      geometry.list({filter.shape[-1], filter.shape[-2]}, &WindowAxis::window),
      geometry.list({y.shape[0], y.shape[-1]}, &WindowAxis::output),
      geometry.list({}, &WindowAxis::pad_before), geometry.list({}, &WindowAxis::stride),
      geometry.list({}, &WindowAxis::dilation)};

  Gpu& gpu = Gpu::current();
  const std::lock_guard lock(gpu.libraries);
  if (!gpu.dnn) {
    gpu.dnn = std::make_shared<Dnn>();
  }
  Dnn& dnn = *static_cast<Dnn*>(gpu.dnn.get());
  check_cudnn(cudnnSetStream(dnn.handle, current_stream()), "choosing a stream");
  const auto convolver = dnn.convolvers.find_or_make(
      problem, [&] { return std::make_shared<Convolver>(dnn.handle, problem); });
  if (!convolver->has_algorithm()) {
    return dnn.give_up();
  }

  // Its filters have the outputs first.
  std::vector<int> order(filter.rank());
  std::iota(order.begin(), order.end(), -1);
  order[0] = filter.rank() - 1;
  const Array turned = permuted(filter, order);
  const std::array staged{
      Staged(x, direction == Direction::input_gradient, geometry.padded, geometry.offsets),
      Staged(turned, direction == Direction::filter_gradient, turned.shape, {}),
      Staged(y, direction == Direction::forward, y.shape, {})};
  if (!convolver->run(staged[0].data(), staged[1].data(), staged[2].data())) {
    return dnn.give_up();
  }
  for (const Staged& array : staged) {
    array.deliver();
  }
  return true;
}

}  // namespace reel::detail::gpu
