#include <reel/dataset.hpp>

#include <algorithm>

#include <reel/random.hpp>
#include <reel/records.hpp>
#include <reel/store.hpp>
#include <reel/strings.hpp>

#include "core/philox.hpp"
#include "core/settings.hpp"
#include "data/dataset_recipe.hpp"
#include "ops/all.hpp"
#include "state/context.hpp"

namespace reel::data {

using namespace detail;

namespace {

constinit const Primitive stand_in_op{.name = "Placeholder", .function = ""};

// Independent numbers from one seed.
std::uint64_t mixed(std::uint64_t seed, std::uint64_t index) {
  const PhiloxBlock bits = philox(seed, index, 0);
  return std::uint64_t{bits[0]} << 32 | bits[1];
}

// `wrap` takes the stream before it, and a seed of its own.
DatasetRecipe followed_by(const DatasetRecipe& before,
                          const std::function<Stream(Stream, std::uint64_t)>& wrap) {
  return {before.inputs,
          [wrap, open = before.open](const Element& values, std::uint64_t seed) {
            return wrap(open(values, mixed(seed, 0)), mixed(seed, 1));
          },
          before.specs};
}

std::vector<Spec> specs_of(const Element& element) {
  std::vector<Spec> specs;
  for (const Tensor& part : element) {
    specs.push_back({part.dtype(), part.shape()});
  }
  return specs;
}

std::vector<Spec> result_specs(const std::function<Element(const Element&)>& function,
                               const std::vector<Spec>& given) {
  const Unobserved unobserved;
  const Store store;
  const Scope apart = store.as_default();
  const std::shared_ptr<Recorder> scratch = make_recorder();
  const RecordingTo recording(scratch.get());
  Element stand_ins;
  for (const Spec& spec : given) {
    scratch->record({stand_in_op, InputList()}, {&stand_ins.emplace_back(symbol(spec)), 1});
  }
  return with_errors_named(
      "Dataset::map: if its function needs values, say what its results are like",
      [&] { return specs_of(function(stand_ins)); });
}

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

}  // namespace

Dataset::Dataset(DatasetRecipe recipe)
    : recipe_(std::make_shared<DatasetRecipe>(std::move(recipe))) {}

Dataset Dataset::slices(const std::vector<Tensor>& tensors) {
  with_errors_named("Dataset::slices", [&] { return common_rows(tensors); });
  std::vector<Spec> specs = specs_of(tensors);
  for (Spec& spec : specs) {
    spec.shape = without_first(spec.shape);
  }
  const auto open = [](const Element& values, std::uint64_t) -> Stream {
    return [values, rows = common_rows(values), next = std::int64_t{0}]() mutable {
      return next < rows ? std::optional(row_of(values, next++)) : std::nullopt;
    };
  };
  return Dataset({tensors, open, [specs] { return specs; }});
}

Dataset Dataset::range(Operand count) {
  const auto open = [](const Element& values, std::uint64_t) -> Stream {
    return [end = values[0].item<std::int64_t>(), next = std::int64_t{0}]() mutable {
      return next < end ? std::optional(Element{tensor(next++)}) : std::nullopt;
    };
  };
  return Dataset({{count_of(count)}, open, [] { return std::vector<Spec>{{int64, {}}}; }});
}

Dataset Dataset::records(const Tensor& paths) {
  if (paths.dtype() != DType::string) {
    fail("Dataset::records: the paths must be strings, got {}", describe(paths));
  }
  const auto open = [](const Element& values, std::uint64_t) -> Stream {
    return [files = strings_of(values[0]), next = std::size_t{0},
            reader = std::shared_ptr<RecordReader>()]() mutable -> std::optional<Element> {
      for (;; reader = std::make_shared<RecordReader>(files[next++])) {
        if (auto record = reader ? reader->next() : std::nullopt) {
          return Element{string_tensor(std::move(*record))};
        }
        if (next == files.size()) {
          return std::nullopt;
        }
      }
    };
  };
  return Dataset({{paths}, open, [] { return std::vector<Spec>{{DType::string, {}}}; }});
}

Dataset Dataset::map(const std::function<Element(const Element&)>& function,
                     const MapOptions& options) const {
  DatasetRecipe mapped =
      followed_by(*recipe_, [function](const Stream& source, std::uint64_t seed) -> Stream {
        const Store store;
        const Scope seeding = store.as_default();
        random::seed(seed);
        return [=] {
          const std::optional<Element> element = source();
          const Scope own = store.as_default();
          return element ? std::optional(function(*element)) : std::nullopt;
        };
      });
  if (options.like.empty()) {
    mapped.specs = [function, given = recipe_->specs] { return result_specs(function, given()); };
  } else {
    std::vector<Spec> specs = specs_of(options.like);
    for (Spec& spec : specs) {
      if (options.ragged) spec.shape = Shape(Dims(spec.shape.rank(), unknown));
    }
    mapped.specs = [specs] { return specs; };
  }
  return Dataset(std::move(mapped));
}

Dataset Dataset::filter(const std::function<bool(const Element&)>& keeps) const {
  return Dataset(followed_by(*recipe_, [keeps](const Stream& source, std::uint64_t) -> Stream {
    return [=] {
      std::optional<Element> element;
      while ((element = source()) && !keeps(*element)) {
        Interruption::check();
      }
      return element;
    };
  }));
}

Dataset Dataset::shuffle(std::int64_t buffer) const {
  positive_count(buffer, "Dataset::shuffle: the buffer");
  return Dataset(
      followed_by(*recipe_, [buffer](const Stream& source, std::uint64_t seed) -> Stream {
        return [=, held = std::vector<Element>(),
                draws = std::uint64_t{0}]() mutable -> std::optional<Element> {
          for (std::optional<Element> next; std::ssize(held) < buffer && (next = source());) {
            held.push_back(std::move(*next));
          }
          if (held.empty()) {
            return std::nullopt;
          }
          std::swap(held[mixed(seed, draws++) % held.size()], held.back());
          Element drawn = std::move(held.back());
          held.pop_back();
          return drawn;
        };
      }));
}

Dataset Dataset::batch(std::int64_t size, const BatchOptions& options) const {
  positive_count(size, "Dataset::batch: the size");
  DatasetRecipe batched = followed_by(*recipe_, [=](const Stream& source, std::uint64_t) -> Stream {
    return [=]() -> std::optional<Element> {
      std::vector<Element> rows;
      for (std::optional<Element> next; std::ssize(rows) < size && (next = source());) {
        rows.push_back(std::move(*next));
      }
      if (std::ssize(rows) < (options.drop_remainder ? size : 1)) {
        return std::nullopt;
      }
      return with_errors_named("Dataset::batch", [&] {
        if (options.pad) {
          pad_alike(rows);
        }
        return stacked(rows);
      });
    };
  });
  batched.specs = [=, given = recipe_->specs] {
    std::vector<Spec> specs = given();
    for (Spec& spec : specs) {
      spec.shape = with_first(options.drop_remainder ? size : unknown, spec.shape);
    }
    return specs;
  };
  return Dataset(std::move(batched));
}

Dataset Dataset::repeat(std::optional<std::int64_t> count) const {
  if (count.value_or(0) < 0) {
    fail("Dataset::repeat: the count cannot be {}", count.value_or(0));
  }
  DatasetRecipe repeated = *recipe_;
  repeated.open = [passes = count.value_or(INT64_MAX), open = recipe_->open](
                      const Element& values, std::uint64_t seed) -> Stream {
    return [=, source = Stream(), started = std::int64_t{0}]() mutable {
      std::optional<Element> element = source ? source() : std::nullopt;
      while (!element && started < passes) {
        Interruption::check();
        source = open(values, mixed(seed, started++));
        element = source();
        // Passes without end over nothing would never return.
        if (!element && passes == INT64_MAX) {
          started = passes;
        }
      }
      return element;
    };
  };
  return Dataset(std::move(repeated));
}

Dataset Dataset::take(std::int64_t count) const {
  if (count < 0) {
    fail("Dataset::take: the count cannot be {}", count);
  }
  return Dataset(followed_by(*recipe_, [count](const Stream& source, std::uint64_t) -> Stream {
    return [source, left = count]() mutable { return left-- > 0 ? source() : std::nullopt; };
  }));
}

Dataset Dataset::shard(std::int64_t count, std::int64_t index, const ShardOptions& options) const {
  if (index < 0 || index >= count) {
    fail("Dataset::shard: there is no shard {} among {}", index, count);
  }
  return Dataset(followed_by(*recipe_, [=](const Stream& source, std::uint64_t) -> Stream {
    return [=]() -> std::optional<Element> {
      std::optional<Element> own;
      for (std::int64_t i = 0; i < count; ++i) {
        std::optional<Element> next = source();
        if (!next) {
          return options.drop_remainder ? std::nullopt : own;
        }
        if (i == index) {
          own = std::move(next);
        }
      }
      return own;
    };
  }));
}

Dataset Dataset::prefetch(std::int64_t count) const {
  positive_count(count, "Dataset::prefetch: the count");
  return Dataset(followed_by(*recipe_, [count](Stream source, std::uint64_t) {
    return prefetched(std::move(source), count);
  }));
}

void Dataset::Cursor::operator++() {
  std::optional<Element> element = next_();
  ended_ = !element;
  element_ = std::move(element).value_or(Element());
}

Dataset::Cursor Dataset::begin() const {
  if (!executing_eagerly() || !std::ranges::all_of(recipe_->inputs, &Tensor::has_value)) {
    fail<FailedPrecondition>(
        "a loop over a Dataset is for eager code; to record it, use an Iterator");
  }
  Cursor cursor;
  cursor.next_ = [source = recipe_->open(
                      recipe_->inputs, random::integers({}, 0, INT64_MAX).item<std::uint64_t>())] {
    const Unobserved unobserved;
    return source();
  };
  ++cursor;
  return cursor;
}

}  // namespace reel::data
