#pragma once

#include <array>
#include <atomic>
#include <concepts>
#include <cstdint>
#include <iosfwd>
#include <memory>
#include <new>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <reel/device.hpp>
#include <reel/dtype.hpp>
#include <reel/index.hpp>
#include <reel/shape.hpp>

#pragma GCC visibility push(default)
namespace reel {

namespace detail {

// The part of a tensor that handles touch, so that copying one needs no call.
struct Counted {
  std::atomic<std::int32_t> references{1};

  void retain() noexcept { references.fetch_add(1, std::memory_order_relaxed); }
  bool unique() const noexcept { return references.load(std::memory_order_acquire) == 1; }
  // True for the last owner. A sole owner needs no locked instruction.
  bool release() noexcept {
    return unique() || references.fetch_sub(1, std::memory_order_acq_rel) == 1;
  }
};

void destroy_tensor(Counted* counted) noexcept;

struct Access;

}  // namespace detail

/// An immutable array of numbers. Copies are cheap and share the elements, and any thread may use
/// them.
///
/// A tensor has a value whenever that can be known. One that was recorded into a graph also has a
/// name, and may have no value until a session runs it.
class Tensor {
 public:
  /// An undefined tensor, which stands for something absent, such as a missing gradient.
  Tensor() noexcept = default;
  Tensor(const Tensor& other) noexcept : body_(other.body_) {
    if (body_ != nullptr) {
      body_->retain();
    }
  }
  Tensor(Tensor&& other) noexcept : body_(std::exchange(other.body_, nullptr)) {}
  Tensor& operator=(Tensor other) & noexcept {
    std::swap(body_, other.body_);
    return *this;
  }
  ~Tensor() {
    if (body_ != nullptr && body_->release()) {
      detail::destroy_tensor(body_);
    }
  }

  /// False for a default-constructed tensor, on which every other member throws.
  bool defined() const noexcept { return body_ != nullptr; }
  /// Whether the elements can be read now.
  bool has_value() const;
  /// The type of the elements.
  DType dtype() const;
  /// Where the elements live.
  Device device() const;
  /// The same values on `device`. Ops run where their inputs are, and bring any on the host along.
  Tensor to(Device device) const;
  /// The extents, as far as they are known.
  const Shape& shape() const&;
  /// The extents of a temporary, copied so that they outlive it.
  Shape shape() const&& { return shape(); }
  /// The number of axes, or `unknown`.
  int rank() const { return shape().rank(); }
  /// The number of elements, or `unknown`.
  std::int64_t size() const;
  /// The name in its graph, such as "net/y:0"; empty if it was not recorded.
  std::string name() const;

  /// The only element, converted to `T`. Throws unless there is exactly one.
  template <ElementType T>
  T item() const {
    T value;
    read(&value, dtype_of<T>, 1);
    return value;
  }

  /// A copy of the elements in row-major order, converted to `T`.
  template <ElementType T>
  std::vector<T> to_vector() const try {
    const std::size_t count = readable_size();
    if constexpr (std::is_same_v<T, bool>) {
      const auto flags = std::make_unique<bool[]>(count);
      read(flags.get(), boolean, count);
      return std::vector<bool>(flags.get(), flags.get() + count);
    } else {
      std::vector<T> values(count);
      read(values.data(), dtype_of<T>, count);
      return values;
    }
  } catch (const std::bad_alloc&) {
    fail_to_copy();
  }

  /// The elements in place, valid while this tensor lives. Throws unless they are of type `T` and
  /// lie on the host in row-major order, as those of `contiguous(x).to(cpu())` do.
  template <ElementType T>
  std::span<const T> data() const& {
    return {static_cast<const T*>(raw(dtype_of<T>)), readable_size()};
  }
  /// A temporary's elements would be gone before they were read.
  template <ElementType T>
  void data() && = delete;

  /// NumPy's indexing, as a view: `x(1, Slice{})` is `x[1, :]`. With index tensors or masks,
  /// as in `x(rows, columns)` or `x(x > 0)`, the result is a copy and the rank must be known.
  template <std::convertible_to<Index>... Indices>
  Tensor operator()(const Indices&... indices) const {
    return (*this)(std::span<const Index>(std::array<Index, sizeof...(Indices)>{indices...}));
  }
  /// Indexing by a list that is built at run time.
  Tensor operator()(std::span<const Index> indices) const;

 private:
  friend struct detail::Access;

  std::size_t readable_size() const;
  void read(void* destination, DType dtype, std::size_t count) const;
  [[noreturn]] void fail_to_copy() const;
  const void* raw(DType wanted) const;

  detail::Counted* body_ = nullptr;
};

/// The values as NumPy prints them, with the middle of long axes elided. A tensor without a value
/// gives its name, type and shape.
std::string to_string(const Tensor& tensor);

/// Writes `to_string(tensor)` and a newline to standard output.
void print(const Tensor& tensor);

/// Writes `to_string(tensor)`.
std::ostream& operator<<(std::ostream& stream, const Tensor& tensor);

}  // namespace reel
#pragma GCC visibility pop
