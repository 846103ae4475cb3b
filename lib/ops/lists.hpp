// Ops on lists. In a list's gradient, a missing item stands for
// zeros.
#pragma once

#include "core/list.hpp"

namespace reel::detail {

// A list of `size` missing items.
Tensor reserve_list(const Tensor& size);

Tensor list_length(const Tensor& list);

// Whether an index past the end makes the list longer, or is an error.
enum class Growth : bool { fixed, grows };

// What a second write of an item does.
enum class Repeat : std::uint8_t { refused, replaces, adds };

struct Writing {
  Growth growth;
  Repeat repeat = Repeat::refused;
  bool operator==(const Writing&) const = default;
};

struct ItemAttributes {
  DType dtype;
  Shape shape;
  bool operator==(const ItemAttributes&) const = default;
};

Tensor list_with(const Tensor& list, const Tensor& index, const Tensor& item, Writing writing);

// `spec` is what is known of the item.
Tensor list_item(const Tensor& list, const Tensor& index, const Spec& spec);

Tensor list_of_rows(const Tensor& x);

// The items as rows. `spec` is what is known of the result.
Tensor stack_list(const Tensor& list, const Spec& spec);

// The gradient of `list`, with zeros written out for each item that it lacks.
Tensor with_zeros_filled(const Tensor& gradient, const Tensor& list);

// The gradient that stands for none, for a tensor, a list or a handle.
Tensor zero_gradient_for(const Tensor& x);

// The list cut short, or with missing items added.
Tensor resized_list(const Tensor& list, const Tensor& size);

// These two give zeros for a missing item. Their shape is what `item`, the list's other items and
// `hint` tell, which is a vector of extents or -1, or a scalar if even the rank is unknown.
Tensor item_or_zeros(const Tensor& list, const Tensor& index, const Tensor& hint, const Spec& item);
Tensor gather_items(const Tensor& list, const Tensor& indices, const Tensor& hint,
                    const Spec& item);

Tensor scatter_items(const Tensor& list, const Tensor& indices, const Tensor& rows,
                     Writing writing);

// The items joined along their first axis, and the int64 extent of each there; and the way back.
std::pair<Tensor, Tensor> concat_items(const Tensor& list, const Spec& item);
Tensor split_items(const Tensor& x, const Tensor& lengths);

}  // namespace reel::detail
