// The immutable list of tensors that a variant tensor holds.
#pragma once

#include <memory>
#include <span>

#include "base/function_ref.hpp"
#include "core/body.hpp"

namespace reel::detail {

// Items may be missing. It is a Braun tree of chunks, so a changed copy shares all but log n nodes.
class List {
 public:
  explicit List(std::int64_t size = 0) : size_(size) {}
  explicit List(std::span<const Tensor> items);

  // The list that a variant tensor holds.
  static List in(const Tensor& holder);
  Tensor as_tensor() const;

  std::int64_t size() const { return size_; }
  // Undefined if it is missing, or past the end.
  Tensor at(std::int64_t index) const;
  // Undefined if all are missing.
  Tensor any_item() const { return first_in(root_); }
  // Cut short, or with missing items added.
  List resized(std::int64_t size) const;
  // It grows to hold `index`, which must not be negative.
  List with(std::int64_t index, const Tensor& item) const;
  // The items of both, joined where both have one.
  List merged(const List& other, FunctionRef<Tensor(const Tensor&, const Tensor&)> join) const;
  // With the size of `other`, and what `fill` makes of its items in place of missing ones.
  List completed(const List& other, FunctionRef<Tensor(const Tensor&)> fill) const;

 private:
  struct Node;
  using Tree = std::shared_ptr<const Node>;

  // Throws if lists would nest so deeply that freeing them could overflow the stack.
  void note_depth(const Tensor& item);

  static Tensor first_in(const Tree& tree);
  static Tree built(std::span<const Tensor> items, std::size_t first, std::size_t stride);
  static Tree changed(const Tree& tree, std::int64_t chunk, std::int64_t place, const Tensor& item);
  static Tree joined(const Tree& a, const Tree& b,
                     FunctionRef<Tensor(const Tensor&, const Tensor&)> join);
  static Tree cut(const Tree& tree, std::int64_t chunks);
  static Tree filled_in(const Tree& own, const Tree& other,
                        FunctionRef<Tensor(const Tensor&)> fill);

  Tree root_;
  std::int64_t size_;
  int depth_ = 0;  // at least that of the lists in it, plus one
};

// Variant tensors have no elements, so no kernel can misread one.
inline Spec list_spec() { return {DType::variant, {0}}; }

// The same value under a new handle, copied if it lies in the memory of a running plan.
Tensor retained(const Tensor& value);

}  // namespace reel::detail
