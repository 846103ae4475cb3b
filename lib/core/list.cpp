#include "core/list.hpp"

#include <algorithm>
#include <array>

#include "core/apply.hpp"
#include "core/limits.hpp"
#include "core/rows.hpp"

namespace reel::detail {

// Item 0, and the trees of the items at odd and at later even positions.
struct List::Node {
  Tensor item;
  std::array<Tree, 2> children;
};

namespace {

struct ListStorage : BufferHeader {
  static void free(BufferHeader* self) noexcept { delete static_cast<ListStorage*>(self); }

  List list;
};

const ListStorage* storage_of_list(const Tensor& holder) {
  const Buffer& buffer = body(holder).buffer;
  return buffer && buffer->destroy == ListStorage::free
             ? static_cast<const ListStorage*>(buffer.operator->())
             : nullptr;
}

}  // namespace

List::List(std::span<const Tensor> items) : root_(built(items, 0, 1)), size_(std::ssize(items)) {
  for (const Tensor& item : items) note_depth(item);
}

void List::note_depth(const Tensor& item) {
  const ListStorage* inner = item.defined() ? storage_of_list(item) : nullptr;
  if (inner == nullptr) return;
  depth_ = std::max(depth_, inner->list.depth_ + 1);
  if (depth_ > most_nesting) fail("lists nest deeper than the limit of {}", most_nesting);
}

List List::in(const Tensor& holder) {
  const ListStorage* storage = storage_of_list(holder);
  if (storage == nullptr) fail("{} does not hold a list", describe(holder));
  return storage->list;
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
  result.depth_ = depth_;
  result.note_depth(item);
  result.root_ = changed(root_, index, item);
  return result;
}

List List::resized(std::int64_t size) const {
  // A pop must cost log n, and a long cut only what the tree holds, whatever the size was.
  constexpr std::int64_t most_popped = 64;
  List result = *this;
  result.size_ = size;
  if (size_ - size > most_popped) {
    result.root_ = cut(root_, size);
    return result;
  }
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
  result.depth_ = std::max(depth_, other.depth_);
  result.root_ = joined(root_, other.root_, join);
  return result;
}

List List::completed(const List& other, FunctionRef<Tensor(const Tensor&)> fill) const {
  List result = resized(other.size_);
  result.root_ = filled_in(result.root_, other.root_, [&](const Tensor& like) {
    Tensor item = fill(like);
    result.note_depth(item);
    return item;
  });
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

List::Tree List::cut(const Tree& tree, std::int64_t size) {
  if (!tree || size <= 0) return nullptr;
  return std::make_shared<Node>(
      Node{tree->item, {cut(tree->children[0], size / 2), cut(tree->children[1], (size - 1) / 2)}});
}

List::Tree List::filled_in(const Tree& own, const Tree& other,
                           FunctionRef<Tensor(const Tensor&)> fill) {
  if (!other) return own;
  auto copy = own ? std::make_shared<Node>(*own) : std::make_shared<Node>();
  if (!copy->item.defined() && other->item.defined()) copy->item = fill(other->item);
  for (std::size_t i = 0; i < copy->children.size(); ++i) {
    copy->children[i] = filled_in(copy->children[i], other->children[i], fill);
  }
  return copy;
}

Tensor retained(const Tensor& value) {
  const Body& elements = body(in_memory(value));
  return elements.buffer || elements.slot ? alias(value) : dense_copy(value);
}

}  // namespace reel::detail
