#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <new>
#include <type_traits>
#include <utility>

#pragma GCC visibility push(default)
namespace reel::detail {

// A vector that holds its first N elements inline, so that shapes and argument lists cost no
// allocation.
template <class T, std::size_t N>
class SmallVector {
 public:
  using value_type = T;

  SmallVector() noexcept {
    if constexpr (plain) std::memset(inline_, 0, sizeof inline_);
  }
  explicit SmallVector(std::size_t count, const T& value = T()) : SmallVector() {
    resize(count, value);
  }
  template <std::input_iterator Iterator>
  SmallVector(Iterator first, Iterator last) : SmallVector() {
    for (; first != last; ++first) emplace_back(*first);
  }
  SmallVector(std::initializer_list<T> items) : SmallVector(items.begin(), items.end()) {}
  SmallVector(const SmallVector& other) { copy(other); }
  SmallVector(SmallVector&& other) noexcept { take(other); }
  SmallVector& operator=(const SmallVector& other) {
    if (this != &other) {
      reset();
      copy(other);
    }
    return *this;
  }
  SmallVector& operator=(SmallVector&& other) noexcept {
    if (this != &other) {
      reset();
      take(other);
    }
    return *this;
  }
  ~SmallVector() { reset(); }

  std::size_t size() const noexcept { return size_; }
  bool empty() const noexcept { return size_ == 0; }
  T* data() noexcept { return data_; }
  const T* data() const noexcept { return data_; }
  T* begin() noexcept { return data_; }
  T* end() noexcept { return data_ + size_; }
  const T* begin() const noexcept { return data_; }
  const T* end() const noexcept { return data_ + size_; }
  T& operator[](std::size_t i) noexcept { return data_[i]; }
  const T& operator[](std::size_t i) const noexcept { return data_[i]; }
  T& back() noexcept { return data_[size_ - 1]; }
  const T& back() const noexcept { return data_[size_ - 1]; }

  // The arguments must not refer to an element; push_back's may.
  template <class... Arguments>
  T& emplace_back(Arguments&&... arguments) {
    if (size_ == capacity_) [[unlikely]] {
      grow();
    }
    T* item = std::construct_at(data_ + size_, std::forward<Arguments>(arguments)...);
    ++size_;
    return *item;
  }
  void push_back(T value) { emplace_back(std::move(value)); }
  void pop_back() noexcept { std::destroy_at(data_ + --size_); }
  void resize(std::size_t count, const T& value = T()) {
    while (size_ > count) pop_back();
    while (size_ < count) push_back(value);
  }

  friend bool operator==(const SmallVector& a, const SmallVector& b) {
    if (a.size_ != b.size_) return false;
    for (std::size_t i = 0; i < a.size_; ++i) {
      if (!(a[i] == b[i])) return false;
    }
    return true;
  }

 private:
  // A few plain elements are copied as one block of fixed size, which needs no loop or call.
  static constexpr bool plain = std::is_trivially_copyable_v<T> && N * sizeof(T) <= 48;

  bool on_heap() const noexcept { return capacity_ != N; }

  [[gnu::noinline]] void grow() {
    const std::uint32_t size = size_;
    const std::uint32_t capacity = capacity_ * 2;
    T* larger = std::allocator<T>().allocate(capacity);
    std::uninitialized_move(begin(), end(), larger);
    reset();
    data_ = larger;
    size_ = size;
    capacity_ = capacity;
  }

  [[gnu::noinline]] void free_heap() noexcept { std::allocator<T>().deallocate(data_, capacity_); }

  void reset() noexcept {
    std::destroy(begin(), end());
    if (on_heap()) [[unlikely]] {
      free_heap();
    }
    data_ = reinterpret_cast<T*>(inline_);
    size_ = 0;
    capacity_ = N;
  }

  void copy(const SmallVector& other) {
    if (plain && !other.on_heap()) [[likely]] {
      std::memcpy(inline_, other.inline_, sizeof inline_);
      size_ = other.size_;
    } else {
      copy_each(other);
    }
  }

  [[gnu::noinline]] void copy_each(const SmallVector& other) try {
    for (const T& item : other) emplace_back(item);
  } catch (...) {
    reset();  // no destructor runs after a constructor that throws
    throw;
  }

  void take(SmallVector& other) noexcept {
    size_ = other.size_;
    if (other.on_heap()) [[unlikely]] {
      data_ = std::exchange(other.data_, reinterpret_cast<T*>(other.inline_));
      capacity_ = std::exchange(other.capacity_, N);
      other.size_ = 0;
    } else if constexpr (plain) {
      std::memcpy(inline_, other.inline_, sizeof inline_);
    } else {
      std::uninitialized_move(other.begin(), other.end(), data_);
      other.reset();
    }
  }

  T* data_ = reinterpret_cast<T*>(inline_);
  std::uint32_t size_ = 0;
  std::uint32_t capacity_ = N;
  alignas(T) std::byte inline_[N * sizeof(T)];
};

// One integer per axis: extents, strides or axis numbers.
using Dims = SmallVector<std::int64_t, 6>;

}  // namespace reel::detail
#pragma GCC visibility pop
