// Running sums and products, kept in 64 bits. A long line is cut into parts: their totals are
// scanned in turn, and then each part runs on from the total before it.
//
// CUB is faster, but it groups the terms by which of its blocks happen to finish first, so floats
// would not repeat their bits. It takes only sums of integers.
#include "cub.hpp"
#include "device/launch.hpp"

namespace reel::detail::gpu {
namespace {

enum class Running : std::uint8_t { sum, product, recurrence };

// The map from what came before, y, to factor y + term. A sum or product uses only `term`.
template <class C>
struct Affine {
  C factor;
  C term;
};

template <class C>
struct ScanParts {
  static constexpr Whole part_length = 64;

  REEL_DEVICE Affine<C> then(Affine<C> a, Affine<C> b) const {
    if (running == Running::sum) {
      return {1, a.term + b.term};
    }
    if (running == Running::product) {
      return {1, a.term * b.term};
    }
    return {a.factor * b.factor, b.factor * a.term + b.term};
  }

  REEL_DEVICE void operator()(Whole i) const {
    const Whole line = i / inner / parts * length * inner + i % inner;
    const Whole begin = i / inner % parts * part_length;
    const Whole end = parts == 1 ? length : smaller(begin + part_length, length);
    Affine<C> state =
        before != nullptr ? before[i] : Affine<C>{1, static_cast<C>(running == Running::product)};
    for (Whole k = begin; k < end; ++k) {
      const Whole at = line + (reverse ? length - 1 - k : k) * inner;
      const Affine<C> next =
          then(state, own != nullptr ? own[at] : Affine<C>{factors.get<C>(at), terms.get<C>(at)});
      if (totals == nullptr && own != nullptr) {
        own[at] = state;
      }
      if (totals == nullptr && own == nullptr) {
        out.set(at, exclusive ? state.term : next.term);
      }
      state = next;
    }
    if (totals != nullptr) {
      totals[i] = state;
    }
  }

  Elements factors;
  Elements terms;
  Elements out;
  Running running;
  bool exclusive;
  bool reverse;
  Whole length = 0;
  Whole inner = 0;
  Whole parts = 1;
  Affine<C>* own = nullptr;     // if set, these are scanned in place, exclusively
  Affine<C>* totals = nullptr;  // if set, only these are written
  const Affine<C>* before = nullptr;
};

template <class C>
void scan_lines(ScanParts<C> scan, const Around& sizes) {
  constexpr Whole lines_that_fill_a_gpu = 1 << 16;
  const Whole lines = sizes.outer * sizes.inner;
  scan.length = sizes.length;
  scan.inner = sizes.inner;
  scan.parts = lines >= lines_that_fill_a_gpu ? 1 : ceil_div(sizes.length, scan.part_length);
  if (scan.parts <= 1) {
    return launch_items(lines * scan.parts, scan);
  }
  const Temporary totals = room_for<Affine<C>>(lines * scan.parts);
  ScanParts<C> first = scan;
  first.totals = typed<Affine<C>>(totals);
  launch_items(lines * scan.parts, first);
  ScanParts<C> second = scan;
  second.own = first.totals;
  second.reverse = false;
  scan_lines(second, {sizes.outer, scan.parts, sizes.inner});
  scan.before = first.totals;
  launch_items(lines * scan.parts, scan);
}

// The terms in the order of their sum. An exclusive one starts with a zero.
struct ListTerms {
  REEL_DEVICE void operator()(Whole i) const {
    const Whole k = exclusive ? i - 1 : i;
    listed[i] = k < 0 ? 0 : terms.get<Unsigned>(reverse ? length - 1 - k : k);
  }

  Elements terms;
  Unsigned* listed;
  Whole length;
  bool exclusive;
  bool reverse;
};

struct PlaceSums {
  REEL_DEVICE void operator()(Whole i) const { out.set(i, sums[reverse ? length - 1 - i : i]); }

  const Unsigned* sums;
  Elements out;
  Whole length;
  bool reverse;
};

void sum_integer_line(const Array& terms, ScanAttributes how, const Array& out) {
  const bool sums_in_place = item_size(out.dtype) == sizeof(Unsigned) && !how.reverse;
  const Temporary room = room_for<Unsigned>(sums_in_place ? 0 : out.size);
  auto* sums = typed<Unsigned>(sums_in_place ? out : room);
  launch_items(out.size, ListTerms{elements_in(terms), sums, out.size, how.exclusive, how.reverse});
  sum_by_cub(sums, out.size);
  if (!sums_in_place) {
    launch_items(out.size, PlaceSums{sums, elements_in(out), out.size, how.reverse});
  }
}

void scan_array(Running running, const Array& factors, const Array& terms, ScanAttributes how,
                const Array& out) {
  const Around sizes(out.shape, checked_axis(how.axis, out.rank()));
  // Up to this length, the parts take no more launches.
  constexpr Whole short_line = 4096;
  if (running == Running::sum && !is_floating(out.dtype) && sizes.length == out.size &&
      sizes.length > short_line) {
    return sum_integer_line(terms, how, out);
  }
  const auto in_type = [&]<class C>(C /*type*/) {
    scan_lines(ScanParts<C>{elements_in(factors), elements_in(terms), elements_in(out), running,
                            how.exclusive, how.reverse},
               sizes);
  };
  is_floating(out.dtype) ? in_type(0.0) : in_type(Unsigned{0});
}

template <Running running>
void scan_along(const KernelCall& call) {
  const Dense first(call.in(0));
  const Dense last(running == Running::recurrence ? call.in(1) : first);
  scan_array(running, first, last, call.attributes.as<ScanAttributes>(), call.out());
}

constexpr Kernel scan_table[] = {
    {Opcode::cumsum, scan_along<Running::sum>},
    {Opcode::cumprod, scan_along<Running::product>},
    {Opcode::recurrence, scan_along<Running::recurrence>},
};

}  // namespace

void count_along(const Array& flags, const Array& counts) {
  scan_array(Running::sum, flags, flags, {0, false, false}, counts);
}

std::span<const Kernel> scan_kernels() { return scan_table; }

}  // namespace reel::detail::gpu
