// Reading and writing at indices along one axis. A bad index touches no memory.
#include "capture.hpp"
#include "device/launch.hpp"

namespace reel::detail::gpu {
namespace {

// Indices along the middle axis of [outer, length, inner].
struct Indices {
  Indices(const KernelCall& call, const Array& dense, Fault* told, Fault::Kind complaint)
      : elements(elements_in(dense)),
        count(dense.size),
        sizes(call.in(0).shape,
              checked_axis(call.attributes.as<AxisAttributes>().axis, call.in(0).rank())),
        fault(told),
        kind(complaint) {}

  // The place in that array for item `i` of [outer, count, inner], or -1.
  REEL_DEVICE Whole place(Whole i, Whole index) const {
    if (index >= 0 && index < sizes.length) {
      return (i / sizes.inner / count * sizes.length + index) * sizes.inner + i % sizes.inner;
    }
    if (fault != nullptr) {
      report(fault, kind, index, sizes.length);
    }
    return -1;
  }

  REEL_DEVICE Whole operator[](Whole k) const { return elements.get<Whole>(k); }

  Elements elements;
  Whole count;
  Around sizes;
  Fault* fault;
  Fault::Kind kind;
};

template <class Word>
struct GatherWords {
  REEL_DEVICE void operator()(Whole i) const {
    const Whole at = indices.place(i, indices[i / indices.sizes.inner % indices.count]);
    out[i] = at < 0 ? Word{} : x[at];
  }

  Indices indices;
  const Word* x;
  Word* out;
};

void gather_slices(const KernelCall& call) {
  const Dense x(call.in(0));
  const Dense listed(call.in(1));
  Indices indices(call, listed, fault_to_report(), Fault::gather_index);
  const auto in_words = [&]<class Word>() {
    const auto per_word = static_cast<Whole>(sizeof(Word) / item_size(x.dtype));
    indices.sizes.inner /= per_word;
    launch_items(call.out().size / per_word,
                 GatherWords<Word>{indices, typed<Word>(x), typed<Word>(call.out())});
  };
  if (indices.sizes.inner * item_size(x.dtype) % widest_load == 0 && is_aligned(x) &&
      is_aligned(call.out())) {
    return in_words.operator()<WidestWord>();
  }
  with_word_of(x.dtype, in_words);
}

enum class Update : std::uint8_t { replace, add, max, min };

// The indices are sorted, and one thread makes all the updates of an element in their order. So
// there are no atomics, and the result is the same on every run. An index may come thousands of
// times, so the list is cut into spans, and a first launch joins the updates that start each.
template <class C>
struct ScatterRuns {
  static constexpr Whole span = 64;

  REEL_DEVICE void operator()(Whole i) const {
    const Whole inner = indices.sizes.inner;
    if (joins_spans) {
      const Whole first = i / inner % spans * span;
      const Whole at = (i / inner / spans * indices.count + first) * inner + i % inner;
      if (continues(first)) {
        span_starts[i] = through_span(update_at(at, first, first), at, first, first + 1);
      }
      return;
    }
    const Whole first = i / inner % indices.count;
    if (continues(first)) {
      return;
    }
    const Whole index = indices[place_of(first)];
    const Whole at = indices.place(i, index);
    if (at < 0) {
      return;
    }
    C value = through_span(out.get<C>(at), i, first, first);
    const Whole line = i / inner / indices.count * spans * inner + i % inner;
    for (Whole next = first / span + 1; next < spans && indices[place_of(next * span)] == index;
         ++next) {
      value = updated(value, span_starts[line + next * inner]);
    }
    out.set(at, value);
  }

  // In the list, of index `k` in sorted order.
  REEL_DEVICE Whole place_of(Whole k) const { return indices.count == 1 ? 0 : order[k]; }

  REEL_DEVICE bool continues(Whole k) const {
    return k > 0 && indices[place_of(k - 1)] == indices[place_of(k)];
  }

  // `i` is the place of this thread's element in row `first` of the updates.
  REEL_DEVICE C update_at(Whole i, Whole first, Whole k) const {
    return updates.get<C>(i + (place_of(k) - first) * indices.sizes.inner);
  }

  // With the updates from `k` on that have the index of `first`, and lie in its span.
  REEL_DEVICE C through_span(C value, Whole i, Whole first, Whole k) const {
    const Whole index = indices[place_of(first)];
    const Whole end = smaller((first / span + 1) * span, indices.count);
    for (; k < end && indices[place_of(k)] == index; ++k) {
      value = updated(value, update_at(i, first, k));
    }
    return value;
  }

  REEL_DEVICE C updated(C old, C given) const {
    using Wrapping = std::conditional_t<is_real<C>, C, Unsigned>;
    if (update == Update::replace) {
      return given;
    }
    if (update == Update::add) {
      return static_cast<C>(static_cast<Wrapping>(old) + static_cast<Wrapping>(given));
    }
    return update == Update::max ? larger(old, given) : smaller(old, given);
  }

  Indices indices;
  const Whole* order;
  Elements updates;
  Elements out;
  Update update;
  Whole spans;
  C* span_starts;  // [outer, spans, inner]
  bool joins_spans;
};

struct CheckIndices {
  REEL_DEVICE void operator()(Whole k) const { indices.place(0, indices[k]); }

  Indices indices;
};

// An update must know of a bad index before it changes anything. And in a graph, all updates wait
// for each check, so one that needs only the indices must not wait for the end of a backward pass.
// False if neither holds, so that the scatter can check as it goes.
bool check_ahead(const KernelCall& call, const Array& listed, bool is_update) {
  Capture* capture = Capture::current();
  if (is_update ? listed.size == 1 : capture == nullptr) {
    return false;
  }
  const auto check_all = [&] {
    launch_items(listed.size,
                 CheckIndices{Indices(call, listed, fault_to_report(), Fault::scatter_index)});
  };
  capture != nullptr&& listed.data == call.in(1).data ? capture->add_side_step(listed, check_all)
                                                      : check_all();
  return true;
}

template <Update update>
void scatter_slices(const KernelCall& call) {
  const bool is_update = Updating::is_on();
  const Updating preparing(false);
  const Array& out = call.out();
  if (out.data != call.in(0).data) {
    copy_within(call.in(0), out);
  }
  const Dense updates(call.in(2));
  if (updates.size == 0) {
    return;
  }
  const Dense listed(call.in(1));
  const bool is_checked = check_ahead(call, listed, is_update);
  const Temporary order(int64, {listed.size});
  if (listed.size > 1) {
    rank_rows(view_of(listed, order.shape, {order.strides}), false, order);
  }
  with_computed_type(out.dtype, [&]<class Narrow>() {
    using C = std::conditional_t<is_real<Narrow>, double, Narrow>;  // for long sums
    const Whole spans = ceil_div(listed.size, ScatterRuns<C>::span);
    const Whole starts = spans == 1 ? 0 : updates.size / listed.size * spans;
    const Temporary span_starts = room_for<C>(starts);
    ScatterRuns<C> runs{
        Indices(call, listed, is_checked ? nullptr : fault_to_report(), Fault::scatter_index),
        typed<Whole>(order),
        elements_in(updates),
        elements_in(out),
        update,
        spans,
        typed<C>(span_starts),
        true};
    launch_items(starts, runs);
    runs.joins_spans = false;
    const Updating writing(is_update);
    launch_items(updates.size, runs);
  });
}

struct BringInRange {
  REEL_DEVICE void operator()(Whole i) const {
    const auto index = in.get<Whole>(i);
    const bool fits = index < extent && index >= (wraps ? -extent : 0);
    if (!fits) {
      report(fault, Fault::index, index, extent);
    }
    out[i] = !fits ? 0 : index < 0 ? index + extent : index;
  }

  Elements in;
  Whole* out;
  Whole extent;
  bool wraps;
  Fault* fault;
};

void indices_in_range(const KernelCall& call) {
  const Dense in(call.in(0));
  const bool wraps =
      call.attributes.as<RangeAttributes>().negatives_from_the_end && in.dtype != uint64;
  launch_items(in.size, BringInRange{elements_in(in), typed<Whole>(call.out()),
                                     integers_of(call.in(1))[0], wraps, fault_to_report()});
}

struct PlaceTrue {
  REEL_DEVICE void operator()(Whole i) const {
    if (flags[i] && counts[i] <= wanted) {
      out[counts[i] - 1] = i;
    }
    if (i == size - 1 && counts[i] < wanted) {
      report(fault, Fault::true_count, counts[i], wanted);
    }
  }

  const bool* flags;
  const Whole* counts;
  Whole* out;
  Whole size;
  Whole wanted;
  Fault* fault;
};

void positions_of_true(const KernelCall& call) {
  const Dense flags(call.in(0));
  if (flags.size == 0) {
    throw InvalidArgument("no element is true");
  }
  const Temporary counts(int64, {flags.size});
  count_along(flags, counts);
  launch_items(flags.size,
               PlaceTrue{typed<bool>(flags), typed<Whole>(counts), typed<Whole>(call.out()),
                         flags.size, call.out().size, fault_to_report()});
}

constexpr Kernel gathering_table[] = {
    {Opcode::gather, gather_slices},
    {Opcode::scatter_replace, scatter_slices<Update::replace>},
    {Opcode::scatter_add, scatter_slices<Update::add>},
    {Opcode::scatter_max, scatter_slices<Update::max>},
    {Opcode::scatter_min, scatter_slices<Update::min>},
    {.opcode = Opcode::in_range, .run = indices_in_range, .host_inputs = input_bit(1)},
    {.opcode = Opcode::nonzero, .run = positions_of_true, .host_inputs = input_bit(1)},
};

}  // namespace

std::span<const Kernel> gathering_kernels() { return gathering_table; }

}  // namespace reel::detail::gpu
