// Non-max suppression. Each choice depends on those before it, so one block makes them all. It
// takes the candidates best first, one for each thread: they meet the boxes that were kept from
// earlier rounds, and then each other.
#include <string>

#include "core/box.hpp"
#include "device/launch.hpp"

namespace reel::detail::gpu {
namespace {

template <class C>
struct SuppressBoxes {
  static constexpr bool cooperates = true;
  using Box = BoundingBox<C>;

  REEL_DEVICE void operator()() const {
    REEL_SHARED Box boxes[block_threads];
    REEL_SHARED bool stays[block_threads];
    const int own = thread_index();
    Whole count = 0;
    for (Whole first = 0; first < size && count < limit; first += block_threads) {
      const Whole at = order[smaller(first + own, size - 1)];
      const Box box = Box::between(corners[4 * at], corners[4 * at + 1], corners[4 * at + 2],
                                   corners[4 * at + 3]);
      boxes[own] = box;
      stays[own] =
          first + own < size && scores[at] > least_score[0] && is_clear_of(box, kept, count);
      barrier();
      for (int best = 0; best < block_threads && count < limit; ++best) {
        if (!stays[best]) {
          continue;
        }
        if (own == best) {
          kept[count] = box;
          chosen[count] = static_cast<int>(at);
        }
        if (own > best && !is_clear_of(box, &boxes[best], 1)) {
          stays[own] = false;
        }
        ++count;
        barrier();
      }
      barrier();
    }
    for (Whole i = count + own; i < size; i += block_threads) {
      chosen[i] = -1;
    }
  }

  REEL_DEVICE bool is_clear_of(const Box& box, const Box* better, Whole count) const {
    for (Whole i = 0; i < count; ++i) {
      if (box.overlap(better[i]) > most_overlap[0]) {
        return false;
      }
    }
    return true;
  }

  Reals<C> corners;
  Reals<C> scores;
  Operand<C> most_overlap;
  Operand<C> least_score;
  const Whole* order;
  Box* kept;
  int* chosen;
  Whole size;
  Whole limit;
};

template <class C>
void suppress_boxes_in(const KernelCall& call) {
  const Whole limit = *call.in(2).as<std::int64_t>();
  if (limit < 0) {
    throw InvalidArgument("the limit cannot be " + std::to_string(limit));
  }
  const Dense corners(call.in(0));
  const Dense scores(call.in(1));
  const Temporary order(int64, scores.shape);
  rank_rows(scores, true, order);
  const Temporary kept = room_for<BoundingBox<C>>(std::min<Whole>(limit, scores.size));
  launch(1,
         SuppressBoxes<C>{reals_in<C>(corners), reals_in<C>(scores), Operand<C>(call.in(3)),
                          Operand<C>(call.in(4)), typed<Whole>(order), typed<BoundingBox<C>>(kept),
                          typed<int>(call.out()), scores.size, limit});
}

void suppress_boxes(const KernelCall& call) {
  (call.in(0).dtype == float64 ? suppress_boxes_in<double> : suppress_boxes_in<float>)(call);
}

constexpr Kernel box_table[] = {{.opcode = Opcode::suppress,
                                 .run = suppress_boxes,
                                 .host_inputs = input_bit(2),
                                 .host_scalars = input_bit(3) | input_bit(4)}};

}  // namespace

std::span<const Kernel> box_kernels() { return box_table; }

}  // namespace reel::detail::gpu
