#pragma once

#include "core/backend.hpp"
#include "core/op_attributes.hpp"

namespace reel::detail::gpu {

// An Epilogue with its arrays, which are row-major and of the result's type. The addend has its
// size, and any shape.
struct Finish {
  bool is_empty() const {
    return bias == nullptr && addend == nullptr && activation == Epilogue::Activation::none;
  }

  // As a pass of its own, where a library cannot fuse it.
  void apply_to(const Array& out) const;

  const Array* bias = nullptr;
  const Array* addend = nullptr;
  Epilogue::Activation activation = Epilogue::Activation::none;
};

}  // namespace reel::detail::gpu
