// Kernels that pass a fault on, or undo what followed one.
#include "device/launch.hpp"

namespace reel::detail::gpu {
namespace {

struct AdoptFault {
  REEL_DEVICE void operator()(Whole /*item*/) const {
    if (other->kind != Fault::none) {
      report(own, static_cast<Fault::Kind>(other->kind), other->value, other->limit);
    }
  }

  const Fault* other;
  Fault* own;
};

struct AdoptExchangeFault {
  REEL_DEVICE void operator()(Whole /*item*/) const {
    if (*aborted != 0) {
      report(own, Fault::aborted_exchange);
    } else if (*others != 0) {
      report(own, Fault::on_other_rank);
    }
  }

  const int* others;
  const volatile int* aborted;
  Fault* own;
};

struct PutBack {
  REEL_DEVICE void operator()() const {
    if (!has_fault(fault)) {
      return;
    }
    for (Whole i = first_item(); i < bytes; i += item_step()) {
      to[i] = from[i];
    }
  }

  const Fault* fault;
  const char* from;
  char* to;
  Whole bytes;
};

}  // namespace

void adopt_fault(const Fault* other) { launch_items(1, AdoptFault{other, fault_to_report()}); }

void adopt_exchange_fault(const int* others, const volatile int* aborted) {
  launch_items(1, AdoptExchangeFault{others, aborted, fault_to_report()});
}

void put_back_after_fault(const Array& old, const Array& fresh) {
  constexpr Whole most_blocks = 32;  // they nearly always have nothing to do
  const Dense from(old);
  const auto bytes = static_cast<Whole>(from.bytes());
  launch(std::min(ceil_div(bytes, block_threads), most_blocks),
         PutBack{Gpu::current().fault.own, typed<char>(from), typed<char>(fresh), bytes});
}

}  // namespace reel::detail::gpu
