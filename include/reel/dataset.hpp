#pragma once

#include <cstdint>
#include <functional>
#include <iterator>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <reel/variable.hpp>

#pragma GCC visibility push(default)
namespace reel::detail {
struct DatasetRecipe;
}

namespace reel::data {

/// The tensors of one example or batch, such as an image and its label.
using Element = std::vector<Tensor>;

/// Options of `Dataset::batch`.
struct BatchOptions {
  bool drop_remainder = false;  ///< Leave a smaller last batch out, so that all have one size.
  bool pad = false;  ///< Make the rows of a batch alike, with zeros at the end of each axis.
};

/// Options of `Dataset::map`.
struct MapOptions {
  /// For a function that needs values, as a parser does: a tensor of the type and shape of each
  /// result. The function is then not called on placeholders.
  Element like{};
  bool ragged = false;  ///< The results' extents may differ from those of `like`.
  /// The function's result depends on its earlier calls, as a counter's does. An iterator that
  /// resumes then calls it for all the elements before its position too.
  bool stateful = false;
};

/// Options of `Dataset::shard`.
struct ShardOptions {
  bool drop_remainder = false;  ///< Leave the last few elements out, so that all have one length.
};

/// A recipe for a sequence of elements. Loop over it, or take elements with an Iterator, whose
/// `get_next` is an op. The tensors that it starts from may be placeholders.
///
///     const Dataset batches = Dataset::slices({images, labels}).shuffle(1000).batch(32);
///     for (const Element& batch : batches) step(batch[0], batch[1]);
class Dataset {
 public:
  /// The rows of `tensors`, side by side.
  static Dataset slices(const std::vector<Tensor>& tensors);
  /// The int64 numbers below `count`.
  static Dataset range(Operand count);
  /// The records, as string scalars, of each file that the string tensor `paths` names. The
  /// error of a file that is missing, or whose rest cannot be read, is never dropped with a
  /// remainder, and every shard throws it in place of an element.
  static Dataset records(const Tensor& paths);

  /// What `function` makes of each element. It runs eagerly, perhaps on another thread, with a
  /// random generator of its own for each element. For a recorded `get_next` it is also called once
  /// on placeholders, to find its results' types and shapes.
  Dataset map(const std::function<Element(const Element&)>& function,
              const MapOptions& options = {}) const;

  /// Only the elements that `keeps`, which runs as the function of a `map` does.
  Dataset filter(const std::function<bool(const Element&)>& keeps) const;
  /// Draws each element from a buffer of the next `buffer`. Each pass has another order.
  Dataset shuffle(std::int64_t buffer) const;
  /// Stacks each `size` elements.
  Dataset batch(std::int64_t size, const BatchOptions& options = {}) const;
  /// `count` passes, or with none given, passes until one is empty.
  Dataset repeat(std::optional<std::int64_t> count = {}) const;
  /// At most the first `count`.
  Dataset take(std::int64_t count) const;
  /// One element of each `count`, from the one at `index` on. The shards of a shuffle share its
  /// order in each pass. For that, a pass over `shard(size(), rank())` of one starts with a
  /// collective. Other shards take the order from the seed, or 0 without one, and from the number
  /// of passes made in their store, so that separate processes agree.
  Dataset shard(std::int64_t count, std::int64_t index, const ShardOptions& options = {}) const;
  /// Makes up to `count` elements ahead, on a thread. An error there is thrown in its turn.
  Dataset prefetch(std::int64_t count) const;

  /// A place in a pass, for a range-based loop.
  class Cursor {
   public:
    /// The element.
    const Element& operator*() const { return element_; }
    /// Moves on.
    void operator++();
    /// Whether it is past the last.
    bool operator==(std::default_sentinel_t /*end*/) const { return ended_; }

   private:
    friend class Dataset;
    std::function<std::optional<Element>()> next_;
    Element element_;
    bool ended_ = false;
  };

  /// Starts a pass, with a seed from the current generator.
  Cursor begin() const;
  /// Where it ends.
  static std::default_sentinel_t end() { return {}; }

 private:
  friend class Iterator;
  explicit Dataset(detail::DatasetRecipe recipe);

  std::shared_ptr<const detail::DatasetRecipe> recipe_;
};

/// Options of an Iterator.
struct IteratorOptions {
  /// It waits for its `initializer`. One whose dataset has placeholders must.
  bool initializable = false;
  /// Its position is a global variable, which savers save and restore.
  bool saved = false;
  std::string name = "Iterator";  ///< That of the variable, under the name scope.
};

/// A place in a Dataset: eagerly its own, and in a graph one for each session.
class Iterator {
 public:
  /// At the start. Each new one shuffles in another order, and `random::seed` repeats them all.
  explicit Iterator(Dataset dataset, const IteratorOptions& options = {});

  /// Takes an element. At the end, it throws OutOfRange until it is initialized again. A bad
  /// element, or the batch that holds one, throws its error, and the next call goes on after it.
  /// After Cancelled or DeadlineExceeded it stays at the same element.
  Element get_next() const;

  /// Goes to the start of a new pass, with the values that the dataset's tensors have now.
  Operation initializer() const;

  /// Its seed, and how many elements it has passed, as int64 [2]. If this is restored or assigned,
  /// the iterator goes there. Of the elements before it, it makes only those that a filter must
  /// see.
  const Variable& position() const { return position_; }

 private:
  Dataset dataset_;
  bool initializable_;
  Variable position_;
};

}  // namespace reel::data
#pragma GCC visibility pop
