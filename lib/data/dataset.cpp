#include <reel/dataset.hpp>

#include <algorithm>

#include <reel/store.hpp>
#include <reel/strings.hpp>

#include "base/settings.hpp"
#include "data/pass.hpp"
#include "ops/all.hpp"
#include "state/context.hpp"

namespace reel::data {

using namespace detail;

namespace {

REEL_PRIMITIVE(stand_in_op){.name = "Placeholder", .function = ""};

// `wrap` takes the stream before it, and a seed of its own.
DatasetRecipe followed_by(const DatasetRecipe& before,
                          const std::function<StreamPtr(StreamPtr, std::uint64_t)>& wrap) {
  DatasetRecipe after = before;
  after.open = [wrap, open = before.open](const Element& values, std::uint64_t seed) {
    return wrap(open(values, mixed(seed, 0)), mixed(seed, 1));
  };
  return after;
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

}  // namespace

Dataset::Dataset(DatasetRecipe recipe)
    : recipe_(std::make_shared<DatasetRecipe>(std::move(recipe))) {}

Dataset Dataset::slices(const std::vector<Tensor>& tensors) {
  with_errors_named("Dataset::slices", [&] { return common_rows(tensors); });
  std::vector<Spec> specs = specs_of(tensors);
  for (Spec& spec : specs) {
    spec.shape = without_first(spec.shape);
  }
  const auto open = [](const Element& values, std::uint64_t) {
    return numbered(common_rows(values), [values](std::int64_t i) { return row_of(values, i); });
  };
  return Dataset({tensors, open, [specs] { return specs; }});
}

Dataset Dataset::range(Operand count) {
  const auto open = [](const Element& values, std::uint64_t) {
    return numbered(values[0].item<std::int64_t>(),
                    [](std::int64_t i) { return Element{tensor(i)}; });
  };
  return Dataset({{count_of(count)}, open, [] { return std::vector<Spec>{{int64, {}}}; }});
}

Dataset Dataset::records(const Tensor& paths) {
  if (paths.dtype() != DType::string) {
    fail("Dataset::records: the paths must be strings, got {}", describe(paths));
  }
  const auto open = [](const Element& values, std::uint64_t) {
    return records_in(strings_of(values[0]));
  };
  return Dataset({{paths}, open, [] { return std::vector<Spec>{{DType::string, {}}}; }});
}

Dataset Dataset::map(const std::function<Element(const Element&)>& function,
                     const MapOptions& options) const {
  DatasetRecipe after =
      followed_by(*recipe_, [function, stateful = options.stateful, salt = recipe_->shard_salt](
                                StreamPtr source, std::uint64_t seed) {
        return mapped(std::move(source), function, stateful, seed ^ salt);
      });
  after.uses_seed = true;
  after.has_alike_passes = after.has_alike_passes && !options.stateful;
  if (options.like.empty()) {
    after.specs = [function, given = recipe_->specs] { return result_specs(function, given()); };
  } else {
    std::vector<Spec> specs = specs_of(options.like);
    for (Spec& spec : specs) {
      if (options.ragged) spec.shape = Shape(Dims(spec.shape.rank(), unknown));
    }
    after.specs = [specs] { return specs; };
  }
  return Dataset(std::move(after));
}

Dataset Dataset::filter(const std::function<bool(const Element&)>& keeps) const {
  DatasetRecipe after = followed_by(
      *recipe_, [keeps, salt = recipe_->shard_salt](StreamPtr source, std::uint64_t seed) {
        return filtered(std::move(source), keeps, seed ^ salt);
      });
  after.uses_seed = true;
  after.has_alike_passes = false;
  return Dataset(std::move(after));
}

Dataset Dataset::shuffle(std::int64_t buffer) const {
  positive_count(buffer, "Dataset::shuffle: the buffer");
  DatasetRecipe after = followed_by(*recipe_, [buffer](StreamPtr source, std::uint64_t seed) {
    return shuffled(std::move(source), buffer, seed);
  });
  after.uses_seed = after.shuffles = true;
  return Dataset(std::move(after));
}

Dataset Dataset::batch(std::int64_t size, const BatchOptions& options) const {
  positive_count(size, "Dataset::batch: the size");
  DatasetRecipe after = followed_by(*recipe_, [=](StreamPtr source, std::uint64_t) {
    return batched(std::move(source), size, options);
  });
  after.specs = [=, given = recipe_->specs] {
    std::vector<Spec> specs = given();
    for (Spec& spec : specs) {
      spec.shape = with_first(options.drop_remainder ? size : unknown, spec.shape);
    }
    return specs;
  };
  return Dataset(std::move(after));
}

Dataset Dataset::repeat(std::optional<std::int64_t> count) const {
  if (count.value_or(0) < 0) {
    fail("Dataset::repeat: the count cannot be {}", count.value_or(0));
  }
  DatasetRecipe after = *recipe_;
  after.open = [count, before = recipe_](const Element& values, std::uint64_t seed) {
    return repeated([=](std::int64_t pass) { return before->open(values, mixed(seed, pass)); },
                    count, before->has_alike_passes);
  };
  return Dataset(std::move(after));
}

Dataset Dataset::take(std::int64_t count) const {
  if (count < 0) {
    fail("Dataset::take: the count cannot be {}", count);
  }
  return Dataset(followed_by(*recipe_, [count](StreamPtr source, std::uint64_t) {
    return limited(std::move(source), count);
  }));
}

Dataset Dataset::shard(std::int64_t count, std::int64_t index, const ShardOptions& options) const {
  if (index < 0 || index >= count) {
    fail("Dataset::shard: there is no shard {} among {}", index, count);
  }
  DatasetRecipe after = followed_by(*recipe_, [=](StreamPtr source, std::uint64_t) {
    return sharded(std::move(source), count, index, options);
  });
  if (count > 1) {
    after.shard_salt = mixed(after.shard_salt, index);
  }
  if (after.shuffles && count > 1) {
    after.shuffled_shards.emplace_back(count, index);
  }
  return Dataset(std::move(after));
}

Dataset Dataset::prefetch(std::int64_t count) const {
  positive_count(count, "Dataset::prefetch: the count");
  return Dataset(followed_by(*recipe_, [count](StreamPtr source, std::uint64_t) {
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
  cursor.next_ = [reader = std::make_shared<PassReader>(recipe_, recipe_->inputs),
                  at = Position{seed_for_pass(*recipe_, {}, false).value_or(0)}]() mutable
      -> std::optional<Element> {
    const Unobserved unobserved;
    std::optional<Item> item = reader->item_at(at);
    if (!item) {
      return std::nullopt;
    }
    ++at.taken;
    return std::move(*item).take();
  };
  ++cursor;
  return cursor;
}

}  // namespace reel::data
