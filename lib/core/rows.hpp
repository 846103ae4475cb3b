// A sparse gradient: a tensor of zeros to which some rows are added.
#pragma once

#include <functional>

#include "base/fork.hpp"
#include "core/body.hpp"

namespace reel::detail {

struct Rows {
  Tensor indices;  // an int64 vector, which may have repeats
  Tensor values;   // a row for each index

  // Set in eager code, where the whole tensor is not made until something needs it.
  std::function<Tensor()> make_dense;
  Mutex mutex;
  Tensor dense;
};

const Tensor& dense_form(Rows& rows);

// `tensor`, or the same values with elements in memory if it has only rows.
inline const Tensor& in_memory(const Tensor& tensor) {
  Rows* rows = body(tensor).rows.get();
  return rows != nullptr && rows->make_dense ? dense_form(*rows) : tensor;
}

}  // namespace reel::detail
