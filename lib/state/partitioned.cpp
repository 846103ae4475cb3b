// Variables that are held in several parts.
#include <algorithm>

#include "ops/all.hpp"
#include "state/context.hpp"
#include "state/pending_restore.hpp"
#include "state/variable.hpp"

namespace reel::detail {
namespace {

const PartOf& place_of(const Variable& part) { return *state_of(part).part_of; }

Tensor share_of(const Tensor& whole, int axis, std::int64_t first, std::int64_t count) {
  std::vector<Index> indices(axis, Slice{});
  indices.emplace_back(Slice{first, first + count});
  return whole(indices);
}

std::int64_t count_parts(const Spec& spec, int axis, const Partitioner& partitioner) {
  const std::int64_t extent = spec.shape[axis];
  std::int64_t parts = partitioner.parts == 0 ? extent : std::min(partitioner.parts, extent);
  if (partitioner.max_bytes > 0 && spec.shape.size() > 0) {
    const std::int64_t slice_bytes =
        spec.shape.size() / extent * static_cast<std::int64_t>(item_size(spec.dtype));
    const std::int64_t slices = std::max<std::int64_t>(partitioner.max_bytes / slice_bytes, 1);
    parts = std::min(parts, (extent - 1) / slices + 1);
  }
  return std::max<std::int64_t>(parts, 1);
}

// Each part gives the rows that it holds, which are then put in the order they were asked for.
Tensor rows_of_parts(const std::vector<Variable>& parts, const Tensor& indices) {
  const PartOf& whole = place_of(parts[0]);
  std::vector<Tensor> rows;
  if (whole.axis != 0) {
    for (const Variable& part : parts) rows.push_back(gather(part, indices));
    return concat(rows, whole.axis - whole.shape.rank());
  }
  return composed("gather", [&] {
    require(indices, Accepts::integers);
    const Tensor all = in_range(reshape(indices, {-1}), tensor(whole.shape[0]), Negatives::refused);
    std::vector<Tensor> asked_at;
    for (const Variable& part : parts) {
      const Tensor own = all - place_of(part).first;
      asked_at.push_back(flatnonzero((own >= 0) & (own < part.shape()[0])));
      rows.push_back(gather(part, gather(own, asked_at.back())));
    }
    const Tensor order = scatter(all, concat(asked_at), arange(size_of(all)));
    return gather(concat(rows), reshape(order, shape_of(indices)));
  });
}

}  // namespace

Variable make_partitioned(const VariableRecipe& recipe, const Partitioner& partitioner) {
  const Shape& shape = recipe.spec.shape;
  if (partitioner.parts < 0 || partitioner.max_bytes < 0) {
    fail("the partitioner of \"{}\" has a negative number", recipe.name);
  }
  if ((partitioner.parts == 0 && partitioner.max_bytes == 0) || shape.rank() == 0 ||
      !shape.is_known()) {
    return make_variable(recipe);
  }
  const int axis = checked_axis(partitioner.axis, shape.rank());
  const std::int64_t count = count_parts(recipe.spec, axis, partitioner);

  // Drawn whole, so that the values do not depend on the parts.
  Tensor whole;
  std::vector<Variable> parts;
  parts.reserve(count);
  try {
    for (std::int64_t i = 0, first = 0; i < count; ++i) {
      const std::int64_t extent = shape[axis] / count + (i < shape[axis] % count ? 1 : 0);
      VariableRecipe part = recipe;
      part.name = fmt::format("{}/part_{}", recipe.name, i);
      part.spec.shape.set(axis, extent);
      part.initializer = [&](const Shape&, DType dtype) {
        if (!whole.defined()) {
          whole = with_shape(seeded_for(recipe.name, recipe.initializer)(shape, dtype), shape,
                             "the initial value");
        }
        return share_of(whole, axis, first, extent);
      };
      state_of(parts.emplace_back(make_variable(part))).part_of =
          std::make_shared<PartOf>(PartOf{recipe.name, shape, axis, first});
      first += extent;
    }
    Variable joined = join_parts(parts);
    offer_to_restores(*current_context().registry, recipe.name, Access::handle(joined));
    return joined;
  } catch (...) {
    std::ranges::for_each(parts.rbegin(), parts.rend(), withdraw);
    throw;
  }
}

Variable join_parts(std::vector<Variable> parts) {
  for (const Variable& part : parts) {
    if (!state_of(part).part_of) fail("\"{}\" is listed among parts, but is whole", key_of(part));
  }
  std::ranges::sort(parts, {}, [](const Variable& part) { return place_of(part).first; });
  const PartOf place = place_of(parts[0]);
  std::int64_t covered = 0;
  for (const Variable& part : parts) {
    if (place_of(part).axis != place.axis || place_of(part).shape != place.shape) {
      fail("the parts of \"{}\" are not cut from one shape along one axis", place.name);
    }
    covered += place_of(part).first == covered ? part.shape()[place.axis] : 0;
  }
  if (covered != place.shape[place.axis]) {
    fail("some parts of \"{}\" are missing; give all of them, or the whole variable", place.name);
  }

  const auto slot = std::make_shared<VariableSlot>(place.name, Spec{parts[0].dtype(), place.shape});
  slot->trainable = parts[0].trainable();
  slot->compute = [parts, axis = place.axis] { return concat({parts.begin(), parts.end()}, axis); };
  slot->compute_rows = [parts](const Tensor& indices) { return rows_of_parts(parts, indices); };
  slot->parts = std::move(parts);
  return variable_of(handle_for(slot, false));
}

Tensor update_parts(const Variable& whole, const Tensor& value,
                    const std::function<Tensor(const Variable&, const Tensor&)>& update) {
  const VariableSlot& slot = state_of(whole);
  const int axis = place_of(slot.parts[0]).axis;
  const Tensor fitting =
      with_shape(value, slot.spec.shape, fmt::format("a value for \"{}\"", slot.name));
  std::vector<Tensor> updated;
  updated.reserve(slot.parts.size());
  for (const Variable& part : slot.parts) {
    updated.push_back(
        update(part, share_of(fitting, axis, place_of(part).first, part.shape()[axis])));
  }
  return concat(updated, axis);
}

}  // namespace reel::detail
