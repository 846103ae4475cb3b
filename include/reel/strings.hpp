#pragma once

#include <string>
#include <vector>

#include <reel/tensor.hpp>

#pragma GCC visibility push(default)
namespace reel {

// Tensors of `DType::string` carry text and other bytes through graphs and files. Ops that only
// move elements take them, such as `reshape`, indexing, `concat`, `gather` and `where`.

/// A scalar string tensor.
Tensor string_tensor(std::string value);

/// A string tensor of `shape`, in which one extent may be `unknown`.
Tensor string_tensor(std::vector<std::string> values, const Shape& shape);

/// A copy of the elements of a string tensor, in row-major order.
std::vector<std::string> strings_of(const Tensor& x);

}  // namespace reel
#pragma GCC visibility pop
