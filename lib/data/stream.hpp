// One pass over a Dataset: a chain of stages, each of which pulls from the one before it.
#pragma once

#include <memory>
#include <optional>

#include <reel/dataset.hpp>

#include "base/kept_error.hpp"

namespace reel::detail {

// What is at one place of a pass: an element, the work that would make it, or the error that making
// it gave. A bad element keeps its place, so positions do not depend on which elements are bad.
class Item {
 public:
  explicit Item(data::Element element) : element_(std::move(element)) {}

  static Item deferred(std::function<data::Element()> make) {
    Item item({});
    item.make_ = std::move(make);
    return item;
  }

  // Calls `make` now, and keeps its error. That the reader was stopped is no fault of the element.
  template <class Make>
  static Item made_by(Make&& make) {
    try {
      return Item(make());
    } catch (const Cancelled&) {
      throw;
    } catch (const DeadlineExceeded&) {
      throw;
    } catch (...) {
      return deferred([error = std::current_exception()]() -> data::Element { throw_kept(error); });
    }
  }

  // Its error stands for a file or its rest, so no stage may drop or delay it as it would an
  // element.
  void mark_as_lost_file() { is_lost_file_ = true; }
  bool is_lost_file() const { return is_lost_file_; }

  // The element, or its error.
  data::Element take() && { return make_ ? make_() : std::move(element_); }

  // The same item, with any work that was deferred done.
  Item settled() && { return make_ && !is_lost_file_ ? made_by(make_) : std::move(*this); }

 private:
  data::Element element_;
  std::function<data::Element()> make_;
  bool is_lost_file_ = false;
};

// The items that a stream has passed over.
struct Skipped {
  std::int64_t count = 0;
  std::optional<std::int64_t> last_lost_file{};  // its place among them
};

// On the way to a position, work is deferred, so that it is done only for items that are still in
// a shuffle's buffer there.
enum class Work : std::uint8_t { now, deferred };

class Stream {
 public:
  Stream() = default;
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  virtual ~Stream() = default;

  // The next item, or nothing from the end on.
  virtual std::optional<Item> next(Work work) = 0;

  // Passes over `count` items, or all that are left.
  virtual Skipped skip(std::int64_t count) { return discard(count, Work::deferred); }

  // Whether it is still in its place, after `next` has thrown.
  virtual bool lost_nothing() const { return false; }

 protected:
  Skipped discard(std::int64_t count, Work work);
};

using StreamPtr = std::unique_ptr<Stream>;

// Independent numbers from one seed.
std::uint64_t mixed(std::uint64_t seed, std::uint64_t index);

// The stages, as the members of Dataset describe them.
StreamPtr numbered(std::int64_t count, std::function<data::Element(std::int64_t)> element_at);
StreamPtr records_in(std::vector<std::string> files);
StreamPtr mapped(StreamPtr source, std::function<data::Element(const data::Element&)> function,
                 bool is_stateful, std::uint64_t seed);
StreamPtr filtered(StreamPtr source, std::function<bool(const data::Element&)> keeps,
                   std::uint64_t seed);
StreamPtr shuffled(StreamPtr source, std::int64_t buffer, std::uint64_t seed);
StreamPtr batched(StreamPtr source, std::int64_t size, data::BatchOptions options);
// With `alike`, all passes have one length, and none need be read for its effects.
StreamPtr repeated(std::function<StreamPtr(std::int64_t pass)> open,
                   std::optional<std::int64_t> passes, bool alike);
StreamPtr limited(StreamPtr source, std::int64_t count);
StreamPtr sharded(StreamPtr source, std::int64_t count, std::int64_t index,
                  data::ShardOptions options);
StreamPtr prefetched(StreamPtr source, std::int64_t count);

}  // namespace reel::detail
