#include "core/list.hpp"

#include <algorithm>
#include <array>

#include "core/apply.hpp"
#include "core/limits.hpp"
#include "core/rows.hpp"

namespace reel::detail {

// Neighbours stay together, so a loop that goes through a list, or frees it, seldom misses the
// cache.
constexpr std::int64_t chunk_size = 16;
using Chunk = std::array<Tensor, chunk_size>;

// Chunk 0, and the trees of the chunks at odd and at later even positions.
struct List::Node {
  Tensor item(std::int64_t i) const { return chunk ? (*chunk)[i] : Tensor(); }
  // Gives it a copy of its chunk, which no other list shares.
  Chunk& own_chunk() {
    auto copy = chunk ? std::make_shared<Chunk>(*chunk) : std::make_shared<Chunk>();
    chunk = copy;
    return *copy;
  }

  std::shared_ptr<const Chunk> chunk;  // null if all its items are missing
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
  for (std::int64_t chunk = index / chunk_size; node != nullptr && chunk > 0;
       chunk = (chunk - 1) / 2) {
    node = node->children[(chunk - 1) % 2].get();
  }
  return node == nullptr || index < 0 ? Tensor() : node->item(index % chunk_size);
}

List List::with(std::int64_t index, const Tensor& item) const {
  List result(std::max(size_, index + 1));
  result.depth_ = depth_;
  result.note_depth(item);
  result.root_ = changed(root_, index / chunk_size, index % chunk_size, item);
  return result;
}

List List::resized(std::int64_t size) const {
  // A pop must cost log n, and a long cut only what the tree holds, whatever the size was.
  constexpr std::int64_t most_popped = 64;
  List result = *this;
  result.size_ = size;
  std::int64_t end = size_;
  if (size_ - size > most_popped) {
    const std::int64_t chunks = (size + chunk_size - 1) / chunk_size;
    result.root_ = cut(root_, chunks);
    end = chunks * chunk_size;
  }
  for (std::int64_t index = size; index < end; ++index) {
    if (at(index).defined())
      result.root_ = changed(result.root_, index / chunk_size, index % chunk_size, {});
  }
  return result;
}

Tensor List::first_in(const Tree& tree) {
  if (!tree) return {};
  Tensor found;
  for (std::int64_t i = 0; i < chunk_size && !found.defined(); ++i) found = tree->item(i);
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
  if (first * chunk_size >= items.size()) return nullptr;
  auto node = std::make_shared<Node>();
  const std::span rest = items.subspan(first * chunk_size);
  std::copy_n(rest.begin(), std::min(std::ssize(rest), chunk_size), node->own_chunk().begin());
  node->children = {built(items, first + stride, 2 * stride),
                    built(items, first + 2 * stride, 2 * stride)};
  return node;
}

List::Tree List::changed(const Tree& tree, std::int64_t chunk, std::int64_t place,
                         const Tensor& item) {
  auto copy = tree ? std::make_shared<Node>(*tree) : std::make_shared<Node>();
  if (chunk == 0) {
    copy->own_chunk()[place] = item;
  } else {
    Tree& child = copy->children[(chunk - 1) % 2];
    child = changed(child, (chunk - 1) / 2, place, item);
  }
  return copy;
}

List::Tree List::joined(const Tree& a, const Tree& b,
                        FunctionRef<Tensor(const Tensor&, const Tensor&)> join) {
  if (!a || !b) return a ? a : b;
  auto node = std::make_shared<Node>(*(a->chunk ? a : b));
  if (a->chunk && b->chunk) {
    Chunk& items = node->own_chunk();
    for (std::int64_t i = 0; i < chunk_size; ++i) {
      if (const Tensor& other = (*b->chunk)[i]; other.defined()) {
        items[i] = items[i].defined() ? join(items[i], other) : other;
      }
    }
  }
  node->children = {joined(a->children[0], b->children[0], join),
                    joined(a->children[1], b->children[1], join)};
  return node;
}

List::Tree List::cut(const Tree& tree, std::int64_t chunks) {
  if (!tree || chunks <= 0) return nullptr;
  return std::make_shared<Node>(Node{
      tree->chunk, {cut(tree->children[0], chunks / 2), cut(tree->children[1], (chunks - 1) / 2)}});
}

List::Tree List::filled_in(const Tree& own, const Tree& other,
                           FunctionRef<Tensor(const Tensor&)> fill) {
  if (!other) return own;
  auto copy = own ? std::make_shared<Node>(*own) : std::make_shared<Node>();
  if (other->chunk) {
    Chunk& items = copy->own_chunk();
    for (std::int64_t i = 0; i < chunk_size; ++i) {
      if (const Tensor& like = (*other->chunk)[i]; like.defined() && !items[i].defined())
        items[i] = fill(like);
    }
  }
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
