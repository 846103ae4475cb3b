// Stable sorts. CUB's radix sort takes long rows, but it needs a launch or two for each byte of the
// keys. Shorter rows, like the indices of an embedding, take two launches in all: each tile is
// sorted by counting, and then each item counts what precedes it in the other tiles.
#include <bit>

#include "cub.hpp"
#include "device/launch.hpp"
#include "device/ranks.hpp"

namespace reel::detail::gpu {
namespace {

// The rows to be sorted, and where their positions go.
struct SortedRows {
  REEL_DEVICE Unsigned rank(Whole i) const { return descending ? ~rank_of(x, i) : rank_of(x, i); }

  REEL_DEVICE void put(Whole row, Whole place, Whole position) const {
    if (place < wanted) {
      positions[row * wanted + place] = position;
    }
  }

  Elements x;
  Whole* positions;
  Whole count;
  Whole length;
  Whole wanted;  // of each row
  bool descending;
};

// A tile has a thread for each item. A block takes one tile, or several whole rows.
struct SortTiles {
  static constexpr bool cooperates = true;

  REEL_DEVICE void operator()() const {
    REEL_SHARED Unsigned ranks[block_threads];
    const int own = thread_index() % tile;
    const int start = thread_index() - own;
    const int at_once = block_threads / tile;
    for (Whole first = block_index() * at_once; first < rows.count * tiles;
         first += block_count() * at_once) {
      const Whole number = first + thread_index() / tile;
      const Whole row = number / tiles;
      const Whole begin = number % tiles * tile;
      const int size = static_cast<int>(smaller<Whole>(tile, rows.length - begin));
      const bool is_item = number < first + at_once && row < rows.count && own < size;
      const Unsigned rank = is_item ? rows.rank(row * rows.length + begin + own) : 0;
      ranks[thread_index()] = rank;
      barrier();
      if (is_item) {
        place(row, begin + count_before(ranks + start, size, own), {rank, begin + own});
      }
      barrier();
    }
  }

  static REEL_DEVICE int count_before(const Unsigned* ranks, int size, int own) {
    const Unsigned rank = ranks[own];
    int count = 0;
    for (int k = 0; k < size; ++k) {
      count += ranks[k] < rank || (ranks[k] == rank && k < own) ? 1 : 0;
    }
    return count;
  }

  REEL_DEVICE void place(Whole row, Whole at, Ranked item) const {
    if (tiles == 1) {
      return rows.put(row, at, item.position);
    }
    sorted[row * rows.length + at] = item;
  }

  SortedRows rows;
  Ranked* sorted;  // unless a row is one tile
  Whole tiles;     // in a row
  int tile;
};

// An item has `lanes` neighbours in a warp, which share out the tiles to search.
struct MergeTiles {
  static constexpr bool cooperates = true;

  REEL_DEVICE void operator()() const {
    const int lane = thread_index() % lanes;
    const Whole size = rows.count * rows.length;
    // All of a warp must reach the shuffles, so those past the end repeat the last item.
    for (Whole first = block_index() * block_threads; first < size * lanes; first += item_step()) {
      const Whole i = (first + thread_index()) / lanes;
      const Whole row = smaller(i, size - 1) / rows.length;
      const Ranked item = sorted[smaller(i, size - 1)];
      unsigned place = 0;
      for (Whole begin = lane * block_threads; begin < rows.length;
           begin += lanes * block_threads) {
        place += count_before(item, sorted + row * rows.length + begin, rows.length - begin);
      }
      for (int mask = lanes / 2; mask > 0; mask /= 2) {
        place += shuffle(place, mask);
      }
      if (lane == 0 && i < size) {
        rows.put(row, place, item.position);
      }
    }
  }

  // Among the first tile of the `rest` of a row.
  static REEL_DEVICE int count_before(const Ranked& item, const Ranked* tile, Whole rest) {
    int low = 0;
    for (int high = static_cast<int>(smaller<Whole>(rest, block_threads)); low < high;) {
      const int middle = (low + high) / 2;
      if (tile[middle].comes_before(item)) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  }

  SortedRows rows;
  const Ranked* sorted;
  int lanes;
};

void sort_by_tiles(const SortedRows& rows, Whole tiles) {
  const int tile = static_cast<int>(std::min<Whole>(rows.length, block_threads));
  const Whole blocks = ceil_div(rows.count * tiles, block_threads / tile);
  if (tiles == 1) {
    return launch(blocks, SortTiles{rows, nullptr, tiles, tile});
  }
  const Whole size = rows.count * rows.length;
  const Temporary sorted = room_for<Ranked>(size);
  launch(blocks, SortTiles{rows, typed<Ranked>(sorted), tiles, tile});
  // As many lanes as it takes to keep the GPU busy.
  const Whole to_fill = ceil_div(Whole{2048} * Gpu::current().processors, size);
  const int lanes =
      static_cast<int>(std::bit_floor<Unsigned>(std::min({tiles, to_fill, Whole{32}})));
  launch(ceil_div(size * lanes, block_threads), MergeTiles{rows, typed<Ranked>(sorted), lanes});
}

// The bits of a rank that tell the values of a type apart.
struct KeyBits {
  explicit KeyBits(DType dtype) : count(static_cast<int>(8 * item_size(dtype))) {
    if (is_floating(dtype)) {
      // A rank has the sign and exponent of a double, and then the type's own digits.
      count = dtype == float64 ? 64 : dtype == float32 ? 35 : dtype == float16 ? 22 : 19;
      shift = 64 - count;
    } else if (dtype == int8 || dtype == int16 || dtype == int32) {
      sign = Unsigned{1} << (count - 1);
    }
  }

  REEL_DEVICE Unsigned of(Unsigned rank) const {
    return ((rank >> shift) ^ sign) & (~Unsigned{0} >> (64 - count));
  }

  int count;
  int shift = 0;
  Unsigned sign = 0;
};

struct ListKeys {
  REEL_DEVICE void operator()(Whole i) const {
    const Unsigned row = holds_row ? static_cast<Unsigned>(i / rows.length) << bits.count : 0;
    items.keys[i] = row | bits.of(rows.rank(i));
    items.values[i] = i;
  }

  SortedRows rows;
  KeyedValues items;
  KeyBits bits;
  bool holds_row;
};

struct KeyByRow {
  REEL_DEVICE void operator()(Whole i) const { items.keys[i] = items.values[i] / length; }

  KeyedValues items;
  Whole length;
};

struct TakePositions {
  REEL_DEVICE void operator()(Whole i) const {
    const Whole start = i / rows.wanted * rows.length;
    rows.positions[i] = sorted[start + i % rows.wanted] - start;
  }

  SortedRows rows;
  const Whole* sorted;
};

// All rows are sorted as one. The row leads the key if it fits there, and else a second sort, which
// is stable too, parts the rows again.
void sort_by_radix(const SortedRows& rows, DType dtype) {
  const Whole size = rows.count * rows.length;
  const Temporary memory[] = {room_for<Unsigned>(size), room_for<Whole>(size),
                              room_for<Unsigned>(size), room_for<Whole>(size)};
  KeyedValues items{typed<Unsigned>(memory[0]), typed<Whole>(memory[1])};
  KeyedValues spare{typed<Unsigned>(memory[2]), typed<Whole>(memory[3])};
  const KeyBits bits(dtype);
  const int row_bits = std::bit_width<Unsigned>(rows.count - 1);
  const bool holds_row = row_bits != 0 && bits.count + row_bits <= 64;
  launch_items(size, ListKeys{rows, items, bits, holds_row});
  sort_by_cub(items, spare, size, bits.count + (holds_row ? row_bits : 0));
  if (row_bits != 0 && !holds_row) {
    launch_items(size, KeyByRow{items, rows.length});
    sort_by_cub(items, spare, size, row_bits);
  }
  launch_items(rows.count * rows.wanted, TakePositions{rows, items.values});
}

struct SearchSorted {
  REEL_DEVICE void operator()(Whole i) const {
    const Unsigned wanted = rank_of(values, i);
    Whole low = 0;
    for (Whole high = length; low < high;) {
      const Whole middle = (low + high) / 2;
      const Unsigned rank = rank_of(sorted, i / per_row * length + middle);
      if (rank < wanted || (past_equals && rank == wanted)) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    out[i] = low;
  }

  Elements sorted;
  Elements values;
  Whole* out;
  Whole length;
  Whole per_row;
  bool past_equals;
};

void ranking(const KernelCall& call) {
  rank_rows(call.in(0), call.attributes.as<RankingAttributes>().descending, call.out());
}

void search_sorted(const KernelCall& call) {
  const Dense sorted(call.in(0));
  const Dense values(call.in(1));
  launch_items(values.size,
               SearchSorted{elements_in(sorted), elements_in(values), typed<Whole>(call.out()),
                            sorted.shape[-1], sorted.rank() == 1 ? values.size : values.shape[-1],
                            call.attributes.as<SearchAttributes>().past_equals});
}

constexpr Kernel sorting_table[] = {
    {Opcode::ranking, ranking},
    {Opcode::searchsorted, search_sorted},
};

}  // namespace

void rank_rows(const Array& x, bool descending, const Array& positions) {
  const Dense dense(x);
  const Whole length = x.shape[-1];
  const SortedRows rows{elements_in(dense),  typed<Whole>(positions),
                        x.size / length,     length,
                        positions.shape[-1], descending};
  // Each item searches every tile of its row, which pays while tiles or items are few.
  const Whole tiles = ceil_div(length, block_threads);
  constexpr Whole most_searches = 1 << 22;
  if (tiles <= 8 || x.size <= most_searches / tiles) {
    return sort_by_tiles(rows, tiles);
  }
  sort_by_radix(rows, x.dtype);
}

std::span<const Kernel> sorting_kernels() { return sorting_table; }

}  // namespace reel::detail::gpu
