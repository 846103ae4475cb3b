// The least that a call of an op must do.
#pragma once

#include "core/meter.hpp"

namespace reel::detail {

double bytes_moved(const Primitive& primitive, const MeteredCall& call);

// 0 but for products, convolutions and attention.
double flop_of(const Primitive& primitive, const MeteredCall& call);

}  // namespace reel::detail
