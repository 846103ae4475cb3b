// NumPy's format for one array: a Python dictionary that describes it, and then its elements.
#pragma once

#include <string>

#include <reel/error.hpp>

#include "base/function_ref.hpp"
#include "core/body.hpp"
#include "io/tensor_source.hpp"

namespace reel::detail {

// Reads the next bytes, and throws if there are too few.
using ByteSource = FunctionRef<void(void* destination, std::size_t bytes)>;

// What the header of an array of Python objects throws.
struct PickledArray : Unimplemented {
  using Unimplemented::Unimplemented;
};

struct NpyHeader {
  // `size` is that of the whole file, which must hold all the elements.
  NpyHeader(ByteSource next, std::uint64_t size);

  // `next` goes on where the header ended.
  Tensor read_elements(ByteSource next) const;

  // As a TensorSource lists it.
  TensorSource::Listed listed() const;

  Spec spec;
  std::uint64_t item_bytes = 0;
  char kind = 0;
  bool big_endian = false;
  bool column_major = false;
};

std::string npy_header_for(const Tensor& x);

}  // namespace reel::detail
