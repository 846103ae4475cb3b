// cuDNN's convolutions, with its rules for descriptors. As on a real card, float32 is rounded to
// TF32 unless that is forbidden, and the best-ranked algorithms are not all usable or repeatable.
#include <cudnn.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "simulator.hpp"

using namespace reel::simulator;

struct cudnnContext {
  cudaStream_t stream = nullptr;
};

// Axes are listed as batch or outputs, channels, and two or three of space.
struct cudnnTensorStruct {
  long long span() const {
    long long last = 0;
    for (std::size_t i = 0; i < extents.size(); ++i) {
      last += (extents[i] - 1LL) * strides[i];
    }
    return last + 1;
  }

  cudaDataType type = CUDA_R_32F;
  std::vector<int> extents;
  std::vector<int> strides;
};

struct cudnnFilterStruct : cudnnTensorStruct {};

struct cudnnConvolutionStruct {
  std::vector<int> pads;
  std::vector<int> strides;
  std::vector<int> dilations;
  int groups = 1;
  cudnnMathType_t math = CUDNN_DEFAULT_MATH;
};

namespace {

constexpr int usable_algorithm = 1;
constexpr std::size_t workspace_bytes = 1000;

struct Convolution {
  bool is_valid() const {
    const std::size_t rank = how.pads.size() + 2;
    if (x.extents.size() != rank || w.extents.size() != rank || y.extents.size() != rank ||
        x.type != w.type || x.type != y.type) {
      return false;
    }
    for (std::size_t i = 2; i < rank; ++i) {
      const int room =
          x.extents[i] + 2 * how.pads[i - 2] - ((w.extents[i] - 1) * how.dilations[i - 2] + 1);
      if (room < 0 || y.extents[i] != 1 + room / how.strides[i - 2]) {
        return false;
      }
    }
    return x.extents[0] == y.extents[0] && x.extents[1] == w.extents[1] * how.groups &&
           y.extents[1] == w.extents[0] && w.extents[0] % how.groups == 0;
  }

  // Calls `visit({x, w, y})` with the offsets of each product.
  template <class Visit>
  void for_each_product(const Visit& visit, std::size_t axis = 2,
                        std::array<long long, 3> at = {}) const {
    if (axis == x.extents.size()) {
      return for_each_channel(visit, at);
    }
    for (long long out = 0; out < y.extents[axis]; ++out) {
      for (long long cell = 0; cell < w.extents[axis]; ++cell) {
        const long long in =
            out * how.strides[axis - 2] - how.pads[axis - 2] + cell * how.dilations[axis - 2];
        if (in < 0 || in >= x.extents[axis]) {
          continue;
        }
        for_each_product(visit, axis + 1,
                         {at[0] + in * x.strides[axis], at[1] + cell * w.strides[axis],
                          at[2] + out * y.strides[axis]});
      }
    }
  }

  template <class Visit>
  void for_each_channel(const Visit& visit, std::array<long long, 3> at) const {
    for (long long n = 0; n < x.extents[0]; ++n) {
      for (long long k = 0; k < w.extents[0]; ++k) {
        const long long first = k / (w.extents[0] / how.groups) * w.extents[1];
        for (long long c = 0; c < w.extents[1]; ++c) {
          visit({at[0] + n * x.strides[0] + (first + c) * x.strides[1],
                 at[1] + k * w.strides[0] + c * w.strides[1],
                 at[2] + n * y.strides[0] + k * y.strides[1]});
        }
      }
    }
  }

  // Computes array `result` of {x, w, y} from the other two.
  cudnnStatus_t run(cudnnHandle_t handle, std::array<const void*, 3> data, int result,
                    int algorithm, void* workspace, std::size_t bytes, const void* alpha,
                    const void* beta) const {
    const auto held = lock();
    const std::array spans{x.span(), w.span(), y.span()};
    std::array<Numbers, 3> arrays{};
    for (int i = 0; i < 3; ++i) {
      arrays[i] = {data[i], x.type, x.type == CUDA_R_32F && how.math != CUDNN_FMA_MATH};
      if (!arrays[i].is_on_device(spans[i]) ||
          reinterpret_cast<std::uintptr_t>(data[i]) % 16 != 0) {
        return CUDNN_STATUS_BAD_PARAM;
      }
    }
    if (!is_valid() || bytes < workspace_bytes || owner_of(workspace, bytes) != current_device()) {
      return CUDNN_STATUS_BAD_PARAM;
    }
    if (algorithm != usable_algorithm || *static_cast<const float*>(alpha) != 1 ||
        *static_cast<const float*>(beta) != 0) {
      return CUDNN_STATUS_NOT_SUPPORTED;
    }
    ++reel_counts.convolutions;
    const auto work = [=, *this] {
      std::memset(workspace, 0xFF, bytes);
      std::vector<double> sums(spans[result]);
      const int a = (result + 1) % 3;
      const int b = (result + 2) % 3;
      for_each_product([&](std::array<long long, 3> at) {
        sums[at[result]] += arrays[a][at[a]] * arrays[b][at[b]];
      });
      for (long long i = 0; i < spans[result]; ++i) {
        arrays[result].set(i, sums[i]);
      }
    };
    return enqueue(handle->stream, {data[0], data[1], data[2], workspace}, work) == cudaSuccess
               ? CUDNN_STATUS_SUCCESS
               : CUDNN_STATUS_EXECUTION_FAILED;
  }

  // It has nothing for a dilation with a stride, so that the backend's own kernel is tried too.
  template <class Result>
  cudnnStatus_t rank(int most, int* count, Result* results) const {
    if (!is_valid() || most < 4) {
      return CUDNN_STATUS_BAD_PARAM;
    }
    *count = 4;
    for (int i = 0; i < 4; ++i) {
      results[i] = {};
      results[i].algo = static_cast<decltype(Result::algo)>((i + 2) % 4);
      results[i].status = i == 0 || (how.dilations.back() > 1 && how.strides.back() > 1)
                              ? CUDNN_STATUS_NOT_SUPPORTED
                              : CUDNN_STATUS_SUCCESS;
      results[i].determinism = i == 1 ? CUDNN_NON_DETERMINISTIC : CUDNN_DETERMINISTIC;
      results[i].mathType = CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION;
    }
    return CUDNN_STATUS_SUCCESS;
  }

  cudnnStatus_t workspace(std::size_t* bytes) const {
    *bytes = workspace_bytes;
    return is_valid() ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_BAD_PARAM;
  }

  cudnnTensorStruct x;
  cudnnFilterStruct w;
  cudnnTensorStruct y;
  cudnnConvolutionStruct how;
};

template <class T>
cudnnStatus_t create(T** made) {
  *made = new T;
  return CUDNN_STATUS_SUCCESS;
}

template <class T>
cudnnStatus_t destroy(T* made) {
  delete made;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t valid_if(bool condition) {
  return condition ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_BAD_PARAM;
}

using X = cudnnTensorDescriptor_t;
using W = cudnnFilterDescriptor_t;
using How = cudnnConvolutionDescriptor_t;

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, readability-named-parameter)
const char* cudnnGetErrorString(cudnnStatus_t status) {
  return status == CUDNN_STATUS_BAD_PARAM ? "a bad parameter" : "not supported";
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) { return create(handle); }
cudnnStatus_t cudnnCreateTensorDescriptor(X* x) { return create(x); }
cudnnStatus_t cudnnCreateFilterDescriptor(W* w) { return create(w); }
cudnnStatus_t cudnnCreateConvolutionDescriptor(How* how) { return create(how); }
cudnnStatus_t cudnnDestroyTensorDescriptor(X x) { return destroy(x); }
cudnnStatus_t cudnnDestroyFilterDescriptor(W w) { return destroy(w); }
cudnnStatus_t cudnnDestroyConvolutionDescriptor(How how) { return destroy(how); }

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetTensorNdDescriptor(X x, cudnnDataType_t type, int rank, const int* extents,
                                         const int* strides) {
  *x = {type == CUDNN_DATA_HALF       ? CUDA_R_16F
        : type == CUDNN_DATA_BFLOAT16 ? CUDA_R_16BF
                                      : CUDA_R_32F,
        {extents, extents + rank},
        {strides, strides + rank}};
  return valid_if(type != CUDNN_DATA_DOUBLE && rank >= 4 && rank <= 5 &&
                  std::ranges::min(x->extents) > 0 && std::ranges::min(x->strides) > 0 &&
                  x->span() <= INT32_MAX);
}

// Channels last is outputs, space, channels.
cudnnStatus_t cudnnSetFilterNdDescriptor(W w, cudnnDataType_t type, cudnnTensorFormat_t format,
                                         int rank, const int* extents) {
  std::vector<int> strides(rank, 1);
  int next = format == CUDNN_TENSOR_NHWC ? extents[1] : 1;
  for (int axis = rank - 1; axis >= 0; --axis) {
    if (axis == 1 && format == CUDNN_TENSOR_NHWC) {
      continue;
    }
    strides[axis] = next;
    next *= extents[axis];
  }
  return cudnnSetTensorNdDescriptor(w, type, rank, extents, strides.data());
}

cudnnStatus_t cudnnSetConvolutionNdDescriptor(How how, int rank, const int* pads,
                                              const int* strides, const int* dilations,
                                              cudnnConvolutionMode_t mode,
                                              cudnnDataType_t compute) {
  *how = {{pads, pads + rank}, {strides, strides + rank}, {dilations, dilations + rank}};
  return valid_if(mode == CUDNN_CROSS_CORRELATION && compute == CUDNN_DATA_FLOAT &&
                  std::ranges::min(how->pads) >= 0 && std::ranges::min(how->strides) > 0 &&
                  std::ranges::min(how->dilations) > 0);
}

cudnnStatus_t cudnnSetConvolutionGroupCount(How how, int groups) {
  how->groups = groups;
  return valid_if(groups > 0);
}

cudnnStatus_t cudnnSetConvolutionMathType(How how, cudnnMathType_t math) {
  how->math = math;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(cudnnHandle_t, X x, W w, How how, X y,
                                                     int most, int* count,
                                                     cudnnConvolutionFwdAlgoPerf_t* results) {
  return Convolution{*x, *w, *y, *how}.rank(most, count, results);
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(cudnnHandle_t, X x, W w, How how, X y,
                                                      cudnnConvolutionFwdAlgo_t, size_t* bytes) {
  return Convolution{*x, *w, *y, *how}.workspace(bytes);
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void* alpha, X x,
                                      const void* x_data, W w, const void* w_data, How how,
                                      cudnnConvolutionFwdAlgo_t algorithm, void* workspace,
                                      size_t bytes, const void* beta, X y, void* y_data) {
  return Convolution{*x, *w, *y, *how}.run(handle, {x_data, w_data, y_data}, 2, algorithm,
                                           workspace, bytes, alpha, beta);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataAlgorithm_v7(
    cudnnHandle_t, W w, X y, How how, X x, int most, int* count,
    cudnnConvolutionBwdDataAlgoPerf_t* results) {
  return Convolution{*x, *w, *y, *how}.rank(most, count, results);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(cudnnHandle_t, W w, X y, How how, X x,
                                                           cudnnConvolutionBwdDataAlgo_t,
                                                           size_t* bytes) {
  return Convolution{*x, *w, *y, *how}.workspace(bytes);
}

cudnnStatus_t cudnnConvolutionBackwardData(cudnnHandle_t handle, const void* alpha, W w,
                                           const void* w_data, X y, const void* y_data, How how,
                                           cudnnConvolutionBwdDataAlgo_t algorithm, void* workspace,
                                           size_t bytes, const void* beta, X x, void* x_data) {
  return Convolution{*x, *w, *y, *how}.run(handle, {x_data, w_data, y_data}, 0, algorithm,
                                           workspace, bytes, alpha, beta);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterAlgorithm_v7(
    cudnnHandle_t, X x, X y, How how, W w, int most, int* count,
    cudnnConvolutionBwdFilterAlgoPerf_t* results) {
  return Convolution{*x, *w, *y, *how}.rank(most, count, results);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(cudnnHandle_t, X x, X y, How how, W w,
                                                             cudnnConvolutionBwdFilterAlgo_t,
                                                             size_t* bytes) {
  return Convolution{*x, *w, *y, *how}.workspace(bytes);
}

cudnnStatus_t cudnnConvolutionBackwardFilter(cudnnHandle_t handle, const void* alpha, X x,
                                             const void* x_data, X y, const void* y_data, How how,
                                             cudnnConvolutionBwdFilterAlgo_t algorithm,
                                             void* workspace, size_t bytes, const void* beta, W w,
                                             void* w_data) {
  return Convolution{*x, *w, *y, *how}.run(handle, {x_data, w_data, y_data}, 1, algorithm,
                                           workspace, bytes, alpha, beta);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name, readability-named-parameter)
