#include "core/list.hpp"

#include <algorithm>
#include <array>

#include "core/apply.hpp"
#include "core/rows.hpp"

namespace reel::detail {

// Item 0, and the trees of the items at odd and at later even positions.
struct List::Node {
  Tensor item;
  std::array<Tree, 2> children;
};

namespace {

struct ListStorage : Storage {
  static void free(Storage* self) noexcept { delete static_cast<ListStorage*>(self); }

  List list;
};

}  // namespace

List::List(std::span<const Tensor> items) : root_(built(items, 0, 1)), size_(std::ssize(items)) {}

List List::in(const Tensor& holder) {
  const Buffer& buffer = body(holder).buffer;
  if (!buffer || buffer->destroy != ListStorage::free) {
    fail("{} does not hold a list", describe(holder));
  }
  return static_cast<const ListStorage*>(buffer.operator->())->list;
}

Tensor List::as_tensor() const {
  Tensor holder = symbol(list_spec());
  auto* storage = new ListStorage;
  storage->destroy = ListStorage::free;
  storage->list = *this;
  body(holder).buffer = Buffer(storage);
  body(holder).has_value = true;
  return holder;
}

Tensor List::at(std::int64_t index) const {
  const Node* node = root_.get();
  for (; node != nullptr && index > 0; index = (index - 1) / 2) {
    node = node->children[(index - 1) % 2].get();
  }
  return node == nullptr || index < 0 ? Tensor() : node->item;
}

List List::with(std::int64_t index, const Tensor& item) const {
  List result(std::max(size_, index + 1));
  result.root_ = changed(root_, index, item);
  return result;
}

List List::resized(std::int64_t size) const {
  List result(size);
  result.root_ = root_;
  for (std::int64_t index = size; index < size_; ++index) {
    if (at(index).defined()) result.root_ = changed(result.root_, index, {});
  }
  return result;
}

Tensor List::first_in(const Tree& tree) {
  if (!tree) return {};
  Tensor found = tree->item;
  for (const Tree& child : tree->children) found = found.defined() ? found : first_in(child);
  return found;
}

List List::merged(const List& other, FunctionRef<Tensor(const Tensor&, const Tensor&)> join) const {
  List result(std::max(size_, other.size_));
  result.root_ = joined(root_, other.root_, join);
  return result;
}

List::Tree List::built(std::span<const Tensor> items, std::size_t first, std::size_t stride) {
  if (first >= items.size()) return nullptr;
  return std::make_shared<Node>(Node{
      items[first],
      {built(items, first + stride, 2 * stride), built(items, first + 2 * stride, 2 * stride)}});
}

List::Tree List::changed(const Tree& tree, std::int64_t index, const Tensor& item) {
  auto copy = tree ? std::make_shared<Node>(*tree) : std::make_shared<Node>();
  if (index == 0) {
    copy->item = item;
  } else {
    Tree& child = copy->children[(index - 1) % 2];
    child = changed(child, (index - 1) / 2, item);
  }
  return copy;
}

List::Tree List::joined(const Tree& a, const Tree& b,
                        FunctionRef<Tensor(const Tensor&, const Tensor&)> join) {
  if (!a || !b) return a ? a : b;
  Tensor item = a->item.defined() ? a->item : b->item;
  if (a->item.defined() && b->item.defined()) item = join(a->item, b->item);
  return std::make_shared<Node>(Node{item,
                                     {joined(a->children[0], b->children[0], join),
                                      joined(a->children[1], b->children[1], join)}});
}

Tensor retained(const Tensor& value) {
  const Body& elements = body(in_memory(value));
  return elements.buffer || elements.slot ? alias(value) : dense_copy(value);
}

}  // namespace reel::detail
