// The attribute structs that shape rules and kernels share, and the geometry that they imply.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/hash.hpp"
#include "core/array.hpp"
#include "core/opcode.hpp"

namespace reel::detail {

struct TypeAttributes {
  DType dtype;
  bool operator==(const TypeAttributes&) const = default;
};

struct DeviceAttributes {
  Device device;
  bool operator==(const DeviceAttributes&) const = default;
};

struct AxisAttributes {
  int axis;
  bool operator==(const AxisAttributes&) const = default;
};

struct SplitAttributes {
  int axis;
  int count;
  bool operator==(const SplitAttributes&) const = default;
};

struct ShapeAttributes {
  Shape shape;
  bool operator==(const ShapeAttributes&) const = default;
  std::uint64_t hash() const { return hash_of(shape); }
};

struct MessageAttributes {
  std::string text;
  std::vector<std::string> labels{};  // for the inputs that are shown, which come last
  bool operator==(const MessageAttributes&) const = default;
  std::uint64_t hash() const { return hash_of(text); }
};

struct ReduceAttributes {
  bool keepdims;
  bool operator==(const ReduceAttributes&) const = default;
};

struct ScanAttributes {
  int axis;
  bool exclusive;
  bool reverse;
  bool operator==(const ScanAttributes&) const = default;
  std::uint64_t hash() const { return hash_of(axis, exclusive, reverse); }
};

struct RankingAttributes {
  std::optional<std::int64_t> count;  // by default, the whole row
  bool descending;
  bool operator==(const RankingAttributes&) const = default;
  std::uint64_t hash() const { return hash_of(count, descending); }
};

struct SearchAttributes {
  bool past_equals;
  bool operator==(const SearchAttributes&) const = default;
};

struct RangeAttributes {
  bool negatives_from_the_end;
  bool operator==(const RangeAttributes&) const = default;
};

struct TriangleAttributes {
  bool lower;
  bool operator==(const TriangleAttributes&) const = default;
};

struct MatmulAttributes {
  bool transpose_a;
  bool transpose_b;
  bool operator==(const MatmulAttributes&) const = default;
};

struct NormAttributes {
  double epsilon;
  bool operator==(const NormAttributes&) const = default;
  std::uint64_t hash() const { return hash_of(epsilon); }
};

struct GroupNormAttributes {
  double epsilon;
  std::int64_t groups;
  bool operator==(const GroupNormAttributes&) const = default;
  std::uint64_t hash() const { return hash_of(epsilon, groups); }
};

struct RotaryAttributes {
  bool interleaved;
  bool operator==(const RotaryAttributes&) const = default;
};

struct AdamAttributes {
  double beta1;
  double beta2;
  bool operator==(const AdamAttributes&) const = default;
  std::uint64_t hash() const { return hash_of(beta1, beta2); }
};

// Ops that run in one pass over one shape. Their operands are numbered: first the inputs, which
// broadcast to that shape, and then the results. On the host all are elementwise. A GPU also takes
// norms and softmax over the last axis, and sums over all the others, which only leave the chain.
struct ChainAttributes {
  struct Link {
    Opcode opcode;
    SmallVector<int, 3> operands;
    DType dtype;         // of the first result
    int results = 1;     // the later ones are float32
    double epsilon = 0;  // of a norm
    bool operator==(const Link&) const = default;
  };

  std::vector<Link> links;
  std::vector<int> outputs;  // the first is computed last, so it can overwrite an input
  // On a GPU, so many of the last `outputs` are concatenated along their last axis, into one array.
  int joined = 0;
  bool operator==(const ChainAttributes&) const = default;
};

// A product or convolution with its epilogue: a chain that runs on the result while that is still
// in the cache. The chain's operand 0 is that result, and its other inputs follow the op's own two.
template <class Plain>
struct WithEpilogue {
  Plain plain;
  ChainAttributes epilogue;
  bool operator==(const WithEpilogue&) const = default;
};

// `axis` counted from the front. Throws if `shape`, whose rank is known, has no such axis.
int checked_axis(std::int64_t axis, int rank);

// For each of `rank` axes, whether `axes` lists it. Throws if one is listed twice.
SmallVector<bool, 8> axis_flags(const Dims& axes, int rank);

// The same for the axes that are summed over to undo a broadcast from `target`.
SmallVector<bool, 8> axes_summed_to(int rank, const Shape& target);

// The shape to which both broadcast, as far as it is known. Throws if there is none.
Shape broadcast_shapes(const Shape& a, const Shape& b);

// An index expression. Its numbers come as a tensor, three to an item: start, stop and step.
struct SliceAttributes {
  enum class Kind : std::uint8_t { position, range, ellipsis, new_axis };
  struct Item {
    Kind kind = Kind::range;
    bool has_start = false;
    bool has_stop = false;
    bool operator==(const Item&) const = default;
  };

  SmallVector<Item, 8> items;
  bool operator==(const SliceAttributes&) const = default;
  std::uint64_t hash() const { return hash_of(items); }
};

struct ResolvedSlice {
  Shape shape;
  Placement placement;  // meaningful if the array's shape and the numbers are known
};

// What an index expression selects from `array`. `numbers` is null if they are not known.
ResolvedSlice resolve_slice(const Array& array, const SliceAttributes& slice, const Array* numbers);

// The part of `target` that a slice update writes. It checks the value's shape, which a plan cannot
// for bounds that are computed in the run.
Array slice_for_update(const Array& target, const SliceAttributes& slice, const Array& numbers,
                       const Shape& value);

// The windows of a convolution or pooling, by spatial axis.
struct WindowAttributes {
  Shape window;  // for pooling; a convolution's comes from its filter
  Shape strides;
  Shape dilations;
  bool same = false;  // pad by TensorFlow's SAME rule, not by the numbers below
  Shape pad_before;
  Shape pad_after;
  bool operator==(const WindowAttributes&) const = default;
  std::uint64_t hash() const { return hash_of(window, strides, dilations, pad_before); }
};

// One spatial axis, resolved for its input.
struct WindowAxis {
  std::int64_t input = 1;
  std::int64_t output = 1;
  std::int64_t window = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  std::int64_t pad_before = 0;
  std::int64_t pad_after = 0;
  bool operator==(const WindowAxis&) const = default;
};

// Either extent may be unknown, and then the output may be.
WindowAxis resolve_window(const WindowAttributes& attributes, int axis, std::int64_t input,
                          std::int64_t window);

}  // namespace reel::detail
