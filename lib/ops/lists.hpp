// Ops on lists. An item is written only once. In a list's gradient, a missing item stands for
// zeros.
#pragma once

#include "core/list.hpp"

namespace reel::detail {

// A list of `size` missing items.
Tensor reserve_list(const Tensor& size);

Tensor list_length(const Tensor& list);

// Whether an index past the end makes the list longer, or is an error.
enum class Growth : bool { fixed, grows };

Tensor list_with(const Tensor& list, const Tensor& index, const Tensor& item, Growth growth);

// `spec` is what is known of the item.
Tensor list_item(const Tensor& list, const Tensor& index, const Spec& spec);

Tensor list_of_rows(const Tensor& x);

// The items as rows. `spec` is what is known of the result.
Tensor stack_list(const Tensor& list, const Spec& spec);

// The gradient of `list`, with zeros written out for each item that it lacks.
Tensor with_zeros_filled(const Tensor& gradient, const Tensor& list);

// The gradient that stands for none, for a tensor, a list or a handle.
Tensor zero_gradient_for(const Tensor& x);

}  // namespace reel::detail
