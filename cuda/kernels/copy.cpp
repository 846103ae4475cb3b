// Copies between layouts and types, and the primitives that are no more than that.
#include <optional>

#include "device/layout.hpp"

namespace reel::detail::gpu {
namespace {

template <class Word>
struct MoveWords {
  REEL_DEVICE void operator()(Whole i) const {
    Whole at[2];
    layout.locate(i, at);
    to[at[1]] = from[at[0]];
  }

  Layout<2> layout;
  const Word* from;
  Word* to;
};

// Through tiles in shared memory, so that both the loads and the stores are of adjacent words.
// The target's are adjacent along `columns`, and the source's along `rows`.
template <class Word>
struct TransposeWords {
  static constexpr bool cooperates = true;
  static constexpr int side = 32;

  REEL_DEVICE void operator()() const {
    if (has_fault(unless)) {
      return;
    }
    REEL_SHARED Word tile[side][side + 1];  // a column then lies in different banks
    const int lane = thread_index() % side;
    const Whole down = (rows.extent + side - 1) / side;
    const Whole along = (columns.extent + side - 1) / side;
    for (Whole i = block_index(); i < matrices.size * down * along; i += block_count()) {
      Whole at[2];
      matrices.locate(i / (down * along), at);
      const Whole row = i / along % down * side;
      const Whole column = i % along * side;
      for (int k = thread_index() / side; k < side; k += block_threads / side) {
        if (row + lane >= rows.extent || column + k >= columns.extent) {
          continue;
        }
        tile[k][lane] = from[at[0] + (column + k) * columns.strides[0] + row + lane];
      }
      barrier();
      for (int k = thread_index() / side; k < side; k += block_threads / side) {
        if (row + k >= rows.extent || column + lane >= columns.extent) {
          continue;
        }
        to[at[1] + (row + k) * rows.strides[1] + column + lane] = tile[lane][k];
      }
      barrier();
    }
  }

  Layout<2> matrices;
  Layout<2>::Axis rows;
  Layout<2>::Axis columns;
  const Word* from;
  Word* to;
  const Fault* unless;
};

template <class C>
struct ConvertElements {
  REEL_DEVICE void operator()(Whole i) const {
    Whole at[2];
    layout.locate(i, at);
    to.set(at[1], from[at[0]]);
  }

  Layout<2> layout;
  Operand<C> from;
  Elements to;
};

template <class Word>
void move_words(const Layout<2>& layout, const Array& from, const Array& to) {
  const auto* axes = std::begin(layout.axes);
  const auto* rows =
      std::find_if(axes, axes + layout.rank, [](const auto& axis) { return axis.strides[0] == 1; });
  if (rows == axes || rows == axes + layout.rank || axes->strides[1] != 1 ||
      axes->strides[0] == 0 || std::min(rows->extent, axes->extent) < 8) {
    return launch_items(layout.size, MoveWords<Word>{layout, typed<Word>(from), typed<Word>(to)});
  }
  TransposeWords<Word> transpose{layout,          *rows,          *axes, typed<Word>(from),
                                 typed<Word>(to), fault_to_heed()};
  transpose.matrices.size /= rows->extent * axes->extent;
  transpose.matrices.rank = 0;
  for (const auto* axis = axes + 1; axis < axes + layout.rank; ++axis) {
    if (axis != rows) {
      transpose.matrices.axes[transpose.matrices.rank++] = *axis;
    }
  }
  launch(transpose.matrices.size * ceil_div(rows->extent, transpose.side) *
             ceil_div(axes->extent, transpose.side),
         transpose);
}

// The layout in the widest words, if its rows are dense and aligned on both sides.
std::optional<Layout<2>> in_widest_words(Layout<2> layout, const Array& from, const Array& to) {
  const auto per_word = static_cast<Whole>(widest_load / item_size(to.dtype));
  bool fits = layout.rank > 0 && is_aligned(from) && is_aligned(to);
  const auto divide = [&](Whole& count) {
    fits = fits && count % per_word == 0;
    count /= per_word;
  };
  divide(layout.size);
  divide(layout.axes[0].extent);
  for (int side = 0; side < 2; ++side) {
    fits = fits && layout.axes[0].strides[side] == 1;
    divide(layout.starts[side]);
    for (int k = 1; k < layout.rank; ++k) {
      divide(layout.axes[k].strides[side]);
    }
  }
  return fits ? std::optional(layout) : std::nullopt;
}

void copy_into_shape(const KernelCall& call) {
  Array target = call.out();
  target.lay_out(call.in(0).shape);
  copy_within(call.in(0), target);
}

void update_slice(const KernelCall& call) {
  const Array& out = call.out();
  const Array part =
      slice_for_update(out, call.attributes.as<SliceAttributes>(), call.in(1), call.in(2).shape);
  if (out.data != call.in(0).data) {
    copy_within(call.in(0), out);
  }
  copy_within(view_of(call.in(2), part.shape, {broadcast_strides(call.in(2), part.shape)}), part);
}

// Several row-major parts of a concatenation, seen as [rows, columns]. Each has a block of its own
// for every run of its words.
template <class Word>
struct JoinParts {
  static constexpr std::size_t most = 32;

  REEL_DEVICE void operator()() const {
    for (auto block = static_cast<int>(block_index()); block < blocks; block += block_count()) {
      const Part& part = parts[block % count];
      if (const int i = block / count * block_threads + thread_index(); i < rows * part.columns) {
        to[i / part.columns * columns + part.first + i % part.columns] = part.from[i];
      }
    }
  }

  struct Part {
    const Word* from;
    int first;
    int columns;
  };

  Word* to;
  int rows;
  int columns;
  int count;
  int blocks;
  Part parts[most];
};

template <class Word>
void join_parts(std::span<const Array* const> parts, const Array& out, int rows) {
  int first = 0;
  for (; !parts.empty(); parts = parts.subspan(std::min(parts.size(), JoinParts<Word>::most))) {
    JoinParts<Word> join{typed<Word>(out), rows, static_cast<int>(out.size / rows), 0, 0, {}};
    Whole largest = 0;
    for (const Array* part : parts.first(std::min(parts.size(), join.most))) {
      const auto columns = static_cast<int>(part->size / rows);
      join.parts[join.count++] = {typed<Word>(*part), first, columns};
      first += columns;
      largest = std::max<Whole>(largest, part->size);
    }
    join.blocks = static_cast<int>(ceil_div(largest, block_threads)) * join.count;
    launch(join.blocks, join);
  }
}

void concat(const KernelCall& call) {
  const Array& out = call.out();
  const int axis = checked_axis(call.attributes.as<AxisAttributes>().axis, out.rank());
  // A smaller part is copied in less time than a launch takes.
  const auto is_small = [](const Array* part) { return part->contiguous && part->size <= 1 << 18; };
  if (out.size <= INT32_MAX && std::ranges::all_of(call.inputs, is_small)) {
    const auto rows = static_cast<int>(Around(out.shape, axis).outer);
    return with_word_of(out.dtype, [&]<class Word>() { join_parts<Word>(call.inputs, out, rows); });
  }
  std::int64_t start = 0;
  for (const Array* part : call.inputs) {
    copy_within(*part, view_of(out, part->shape, {out.strides, start * out.strides[axis]}));
    start += part->shape[axis];
  }
}

constexpr Kernel copy_table[] = {
    {Opcode::cast, copy_into_shape},
    {Opcode::concat, concat},
    {.opcode = Opcode::reshape, .run = copy_into_shape, .host_inputs = input_bit(1)},
    {Opcode::contiguous, copy_into_shape},
    {.opcode = Opcode::slice_update, .run = update_slice, .host_inputs = input_bit(1)},
};

struct CarriedBytes {
  REEL_DEVICE void operator()(Whole i) const { to[i] = bytes[i]; }

  char* to;
  char bytes[most_carried];
};

}  // namespace

void carry_bytes(const char* from, char* to, std::size_t bytes) {
  CarriedBytes carried{};
  carried.to = to;
  std::copy_n(from, bytes, carried.bytes);
  launch_items(static_cast<Whole>(bytes), carried);
}

void copy_within(const Array& from, const Array& to) {
  if (from.dtype != to.dtype && from.contiguous &&
      run_as_chain(Opcode::cast, std::array{&from}, std::array{&to})) {
    return;
  }
  for_each_layout<2>(to.shape, {from.strides, to.strides}, [&](const Layout<2>& layout) {
    if (from.dtype == to.dtype) {
      if (const std::optional<Layout<2>> words = in_widest_words(layout, from, to)) {
        return launch_items(words->size, MoveWords<WidestWord>{*words, typed<WidestWord>(from),
                                                               typed<WidestWord>(to)});
      }
      return with_word_of(to.dtype, [&]<class Word>() { move_words<Word>(layout, from, to); });
    }
    with_computed_type(from.dtype, [&]<class C>() {
      launch_items(layout.size, ConvertElements<C>{layout, Operand<C>(from), elements_in(to)});
    });
  });
}

void clear(const Array& array) {
  for_each_layout<2>(array.shape, {array.strides, array.strides}, [&](const Layout<2>& layout) {
    launch_items(layout.size, ConvertElements<float>{layout, {}, elements_in(array)});
  });
}

Array permuted(const Array& array, std::span<const int> order) {
  Shape shape;
  Dims strides;
  for (const int axis : order) {
    shape.push_back(array.shape[axis]);
    strides.push_back(array.strides[axis]);
  }
  return view_of(array, shape, {strides});
}

Around::Around(const Shape& shape, int axis) : length(shape[axis]) {
  for (int k = 0; k < shape.rank(); ++k) {
    if (k != axis) {
      (k < axis ? outer : inner) *= shape[k];
    }
  }
}

std::span<const Kernel> copy_kernels() { return copy_table; }

}  // namespace reel::detail::gpu
