// A call's arguments that are not tensors. Each primitive has a plain struct for them.
#pragma once

#include <memory>
#include <type_traits>

#include "base/hash.hpp"

namespace reel::detail {

// What the rest of the library needs to know of an attribute struct.
struct AttributeType {
  std::shared_ptr<const void> (*copy)(const void* value);
  bool (*equal)(const void* a, const void* b);
  std::uint64_t (*hash)(const void* value);
};

template <class T>
inline constexpr AttributeType attribute_type = {
    .copy = [](const void* value) -> std::shared_ptr<const void> {
      return std::make_shared<T>(*static_cast<const T*>(value));
    },
    .equal = [](const void* a,
                const void* b) { return *static_cast<const T*>(a) == *static_cast<const T*>(b); },
    .hash = [](const void* value) { return hash_of(*static_cast<const T*>(value)); }};

// A reference to an attribute struct, so that an eager call copies nothing.
class Attributes {
 public:
  Attributes() = default;
  template <class T>
    requires std::is_aggregate_v<T>
  Attributes(const T& value) : value_(&value), type_(&attribute_type<T>) {}

  template <class T>
  const T& as() const {
    return *static_cast<const T*>(value_);
  }

  template <class T>
  const T* get_if() const {
    return type_ == &attribute_type<T> ? &as<T>() : nullptr;
  }

  std::uint64_t hash() const { return type_ == nullptr ? 0 : hash_of(type_, type_->hash(value_)); }

  friend bool operator==(const Attributes& a, const Attributes& b) {
    return a.type_ == b.type_ && (a.type_ == nullptr || a.type_->equal(a.value_, b.value_));
  }

 private:
  friend class KeptAttributes;

  const void* value_ = nullptr;
  const AttributeType* type_ = nullptr;
};

// Attributes that outlive their call, on a tape or in a graph.
class KeptAttributes : public Attributes {
 public:
  KeptAttributes() = default;
  explicit KeptAttributes(Attributes attributes) : Attributes(attributes) {
    if (type_ == nullptr) return;
    owner_ = type_->copy(value_);
    value_ = owner_.get();
  }

 private:
  std::shared_ptr<const void> owner_;
};

}  // namespace reel::detail
