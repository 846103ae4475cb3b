// The stages that run on the reader's thread.
#include "data/stream.hpp"

#include <algorithm>

#include <reel/random.hpp>
#include <reel/records.hpp>
#include <reel/store.hpp>
#include <reel/strings.hpp>

#include "core/philox.hpp"
#include "data/host_op.hpp"
#include "data/monitor.hpp"
#include "ops/all.hpp"

namespace reel::detail {

Skipped Stream::discard(std::int64_t count, Work work) {
  Skipped done;
  for (std::optional<Item> item; done.count < count && (item = next(work)); ++done.count) {
    if (item->is_lost_file()) done.last_lost_file = done.count;
    check_for_stop();
  }
  return done;
}

std::uint64_t mixed(std::uint64_t seed, std::uint64_t index) {
  const PhiloxBlock bits = philox(seed, index, 0);
  return std::uint64_t{bits[0]} << 32 | bits[1];
}

namespace {

using data::Element;

std::int64_t saturated_product(std::int64_t a, std::int64_t b) {
  return a > INT64_MAX / b ? INT64_MAX : a * b;
}

// Skips for a stage that makes one item of each `size`. A shorter last group makes one if it has
// `least` items, or a lost file.
Skipped skip_groups(Stream& source, std::int64_t count, std::int64_t size, std::int64_t least) {
  const Skipped items = source.skip(saturated_product(count, size));
  Skipped groups{items.count / size};
  if (items.last_lost_file) groups.last_lost_file = *items.last_lost_file / size;
  if (items.count % size >= least || groups.last_lost_file == groups.count) ++groups.count;
  return groups;
}

class NumberedStream final : public Stream {
 public:
  NumberedStream(std::int64_t count, std::function<Element(std::int64_t)> element_at)
      : end_(std::max<std::int64_t>(count, 0)), element_at_(std::move(element_at)) {}

  std::optional<Item> next(Work /*work*/) override {
    return next_ < end_ ? std::optional(Item(element_at_(next_++))) : std::nullopt;
  }

  Skipped skip(std::int64_t count) override {
    const std::int64_t skipped = std::min(count, end_ - next_);
    next_ += skipped;
    return {skipped};
  }

 private:
  std::int64_t end_;
  std::function<Element(std::int64_t)> element_at_;
  std::int64_t next_ = 0;
};

class RecordStream final : public Stream {
 public:
  explicit RecordStream(std::vector<std::string> files) : files_(std::move(files)) {}

  std::optional<Item> next(Work /*work*/) override {
    if (ahead_) {
      return std::exchange(ahead_, std::nullopt);
    }
    while (reader_ || next_file_ < files_.size()) {
      if (std::optional<Item> item = next_in_file()) {
        // Only the next read tells a bad record from a file that cannot be read further.
        if (reader_ && failed_last_) ahead_ = next_in_file();
        if (!reader_) item->mark_as_lost_file();
        if (!reader_ && ahead_) ahead_->mark_as_lost_file();
        return item;
      }
    }
    return std::nullopt;
  }

 private:
  std::optional<Item> next_in_file() {
    Item item = Item::made_by([&] { return read(); });
    return std::exchange(file_ended_, false) ? std::nullopt : std::optional(std::move(item));
  }

  Element read() {
    if (!reader_) {
      reader_.emplace(files_[next_file_++]);
      failed_last_ = false;
    }
    std::optional<std::string> record;
    try {
      record = reader_->next();
    } catch (Error& error) {
      // A damaged length leaves no way to find the next record, so every later read would fail.
      if (std::exchange(failed_last_, true)) {
        reader_.reset();
        error.surround("the rest of a file is left out: ");
      }
      throw;
    }
    failed_last_ = false;
    if (!record) {
      reader_.reset();
      file_ended_ = true;
      return {};
    }
    return {string_tensor(std::move(*record))};
  }

  std::vector<std::string> files_;
  std::size_t next_file_ = 0;
  std::optional<RecordReader> reader_;
  std::optional<Item> ahead_;
  bool failed_last_ = false;
  bool file_ended_ = false;
};

// A user's function, in a store of its own. What it draws depends only on the seed and on the place
// of its element, and so not on which others it was called for.
template <class Result>
class SeededFunction {
 public:
  SeededFunction(std::function<Result(const Element&)> function, std::uint64_t seed)
      : function_(std::move(function)), seed_(seed) {
    const Scope own = store_.as_default();
    random::seed(seed);
  }

  Result operator()(const Element& element, std::int64_t place) {
    // A call that was deferred may meet those of a prefetching thread.
    const std::lock_guard lock(mutex_);
    const Scope own = store_.as_default();
    random::set_state(random::key(mixed(seed_, place)));
    return function_(element);
  }

 private:
  std::function<Result(const Element&)> function_;
  std::uint64_t seed_;
  Store store_;
  std::mutex mutex_;
};

class MapStream final : public Stream {
 public:
  MapStream(StreamPtr source, std::function<Element(const Element&)> function, bool is_stateful,
            std::uint64_t seed)
      : source_(std::move(source)),
        function_(std::make_shared<SeededFunction<Element>>(std::move(function), seed)),
        is_stateful_(is_stateful) {}

  std::optional<Item> next(Work work) override {
    if (is_stateful_) work = Work::now;
    std::optional<Item> given = source_->next(work);
    if (!given) {
      return std::nullopt;
    }
    const std::int64_t place = place_++;
    if (given->is_lost_file()) {
      return given;
    }
    auto make = [function = function_, item = std::move(*given), place]() mutable {
      return (*function)(std::move(item).take(), place);
    };
    return work == Work::now ? Item::made_by(make) : Item::deferred(std::move(make));
  }

  Skipped skip(std::int64_t count) override {
    if (is_stateful_) {
      return discard(count, Work::now);
    }
    const Skipped skipped = source_->skip(count);
    place_ += skipped.count;
    return skipped;
  }

 private:
  StreamPtr source_;
  std::shared_ptr<SeededFunction<Element>> function_;
  bool is_stateful_;
  std::int64_t place_ = 0;
};

// It cannot know which items it has without seeing them, so it defers nothing.
class FilterStream final : public Stream {
 public:
  FilterStream(StreamPtr source, std::function<bool(const Element&)> keeps, std::uint64_t seed)
      : source_(std::move(source)), keeps_(std::move(keeps), seed) {}

  std::optional<Item> next(Work /*work*/) override {
    while (std::optional<Item> given = source_->next(Work::now)) {
      const std::int64_t place = place_++;
      if (given->is_lost_file()) {
        return given;
      }
      bool is_kept = true;  // as a bad one is
      Item item = Item::made_by([&] {
        Element element = std::move(*given).take();
        is_kept = keeps_(element, place);
        return element;
      });
      if (is_kept) {
        return item;
      }
      check_for_stop();
    }
    return std::nullopt;
  }

 private:
  StreamPtr source_;
  SeededFunction<bool> keeps_;
  std::int64_t place_ = 0;
};

class ShuffleStream final : public Stream {
 public:
  ShuffleStream(StreamPtr source, std::int64_t buffer, std::uint64_t seed)
      : source_(std::move(source)), buffer_(buffer), seed_(seed) {}

  std::optional<Item> next(Work work) override {
    for (std::optional<Item> item; std::ssize(held_) < buffer_ && (item = source_->next(work));) {
      if (item->is_lost_file()) {
        return item;
      }
      held_.push_back(std::move(*item));
      check_for_stop();
    }
    if (held_.empty()) {
      return std::nullopt;
    }
    std::swap(held_[mixed(seed_, draws_++) % held_.size()], held_.back());
    Item drawn = std::move(held_.back());
    held_.pop_back();
    return drawn;
  }

 private:
  StreamPtr source_;
  std::int64_t buffer_;
  std::uint64_t seed_;
  std::vector<Item> held_;
  std::uint64_t draws_ = 0;
};

void pad_alike(std::vector<Element>& elements) {
  for (std::size_t part = 0; part < elements[0].size(); ++part) {
    Shape largest = elements[0][part].shape();
    for (const Element& element : elements) {
      require_shape(element.at(part), Shape(Dims(largest.rank(), unknown)),
                    "a row of a padded batch");
      for (int axis = 0; axis < largest.rank(); ++axis) {
        largest.set(axis, std::max(largest[axis], element[part].shape()[axis]));
      }
    }
    for (Element& element : elements) {
      if (element[part].shape() == largest) {
        continue;
      }
      std::vector<std::pair<std::int64_t, std::int64_t>> cells(largest.rank());
      for (int axis = 0; axis < largest.rank(); ++axis) {
        cells[axis].second = largest[axis] - element[part].shape()[axis];
      }
      element[part] = pad(element[part], cells);
    }
  }
}

class BatchStream final : public Stream {
 public:
  BatchStream(StreamPtr source, std::int64_t size, data::BatchOptions options)
      : source_(std::move(source)), size_(size), options_(options) {}

  std::optional<Item> next(Work work) override {
    std::vector<Item> items;
    for (std::optional<Item> item; std::ssize(items) < size_ && (item = source_->next(work));) {
      items.push_back(std::move(*item));
    }
    if (const auto lost = std::ranges::find_if(items, &Item::is_lost_file); lost != items.end()) {
      return std::move(*lost);
    }
    if (std::ssize(items) < least_rows()) {
      return std::nullopt;
    }
    auto make = [items = std::move(items), pads = options_.pad]() mutable {
      std::vector<Element> rows;
      rows.reserve(items.size());
      for (Item& item : items) rows.push_back(std::move(item).take());
      return with_errors_named("Dataset::batch", [&] {
        if (pads) {
          pad_alike(rows);
        }
        return stacked(rows);
      });
    };
    return work == Work::now ? Item::made_by(make) : Item::deferred(std::move(make));
  }

  Skipped skip(std::int64_t count) override {
    return skip_groups(*source_, count, size_, least_rows());
  }

 private:
  std::int64_t least_rows() const { return options_.drop_remainder ? size_ : 1; }

  StreamPtr source_;
  std::int64_t size_;
  data::BatchOptions options_;
};

class RepeatStream final : public Stream {
 public:
  RepeatStream(std::function<StreamPtr(std::int64_t)> open, std::optional<std::int64_t> passes,
               bool alike)
      : open_(std::move(open)), passes_(passes.value_or(endless)), alike_(alike) {}

  std::optional<Item> next(Work work) override {
    for (; has_pass(); end_pass()) {
      if (std::optional<Item> item = source_->next(work)) {
        ++length_;
        alike_ = alike_ && !item->is_lost_file();
        return item;
      }
    }
    return std::nullopt;
  }

  Skipped skip(std::int64_t count) override {
    std::int64_t left = count;
    std::optional<std::int64_t> last_lost_file;
    while (left > 0 && has_pass()) {
      const Skipped skipped = source_->skip(left);
      if (skipped.last_lost_file) {
        last_lost_file = count - left + *skipped.last_lost_file;
        alike_ = false;  // a leap over passes would miss theirs
      }
      length_ += skipped.count;
      left -= skipped.count;
      if (left == 0) {
        break;
      }
      if (alike_ && length_ > 0) {
        const std::int64_t whole = std::min(left / length_, passes_ - started_);
        started_ += whole;
        left -= whole * length_;
      }
      end_pass();
    }
    return {count - left, last_lost_file};
  }

 private:
  static constexpr std::int64_t endless = INT64_MAX;

  bool has_pass() {
    if (!source_ && started_ < passes_) {
      check_for_stop();
      source_ = open_(started_++);
    }
    return source_ != nullptr;
  }

  void end_pass() {
    source_.reset();
    // Passes without end over nothing would never return.
    if (std::exchange(length_, 0) == 0 && passes_ == endless) {
      started_ = passes_;
    }
  }

  std::function<StreamPtr(std::int64_t)> open_;
  std::int64_t passes_;
  bool alike_;
  StreamPtr source_;
  std::int64_t started_ = 0;
  std::int64_t length_ = 0;  // of this pass, so far
};

class TakeStream final : public Stream {
 public:
  TakeStream(StreamPtr source, std::int64_t count) : source_(std::move(source)), left_(count) {}

  std::optional<Item> next(Work work) override {
    if (left_ == 0) {
      return std::nullopt;
    }
    --left_;
    return source_->next(work);
  }

  Skipped skip(std::int64_t count) override {
    const Skipped skipped = source_->skip(std::min(count, left_));
    left_ -= skipped.count;
    return skipped;
  }

 private:
  StreamPtr source_;
  std::int64_t left_;
};

// A round of the deal that holds a lost file gives its error to every shard, so they stay in step.
class ShardStream final : public Stream {
 public:
  ShardStream(StreamPtr source, std::int64_t count, std::int64_t index, data::ShardOptions options)
      : source_(std::move(source)), shards_(count), index_(index), options_(options) {}

  std::optional<Item> next(Work work) override {
    std::optional<Item> own;
    const auto has_lost_file = [&] { return own && own->is_lost_file(); };
    for (std::int64_t i = 0; i < shards_; ++i) {
      std::optional<Item> item = source_->next(work);
      if (!item) {
        return options_.drop_remainder && !has_lost_file() ? std::nullopt : std::move(own);
      }
      if ((i == index_ || item->is_lost_file()) && !has_lost_file()) {
        own = std::move(item);
      }
    }
    return own;
  }

  Skipped skip(std::int64_t count) override {
    return skip_groups(*source_, count, shards_, options_.drop_remainder ? shards_ : index_ + 1);
  }

 private:
  StreamPtr source_;
  std::int64_t shards_;
  std::int64_t index_;
  data::ShardOptions options_;
};

}  // namespace

StreamPtr numbered(std::int64_t count, std::function<Element(std::int64_t)> element_at) {
  return std::make_unique<NumberedStream>(count, std::move(element_at));
}

StreamPtr records_in(std::vector<std::string> files) {
  return std::make_unique<RecordStream>(std::move(files));
}

StreamPtr mapped(StreamPtr source, std::function<Element(const Element&)> function,
                 bool is_stateful, std::uint64_t seed) {
  return std::make_unique<MapStream>(std::move(source), std::move(function), is_stateful, seed);
}

StreamPtr filtered(StreamPtr source, std::function<bool(const Element&)> keeps,
                   std::uint64_t seed) {
  return std::make_unique<FilterStream>(std::move(source), std::move(keeps), seed);
}

StreamPtr shuffled(StreamPtr source, std::int64_t buffer, std::uint64_t seed) {
  return std::make_unique<ShuffleStream>(std::move(source), buffer, seed);
}

StreamPtr batched(StreamPtr source, std::int64_t size, data::BatchOptions options) {
  return std::make_unique<BatchStream>(std::move(source), size, options);
}

StreamPtr repeated(std::function<StreamPtr(std::int64_t)> open, std::optional<std::int64_t> passes,
                   bool alike) {
  return std::make_unique<RepeatStream>(std::move(open), passes, alike);
}

StreamPtr limited(StreamPtr source, std::int64_t count) {
  return std::make_unique<TakeStream>(std::move(source), count);
}

StreamPtr sharded(StreamPtr source, std::int64_t count, std::int64_t index,
                  data::ShardOptions options) {
  return std::make_unique<ShardStream>(std::move(source), count, index, options);
}

}  // namespace reel::detail
