// Lists as ONNX's sequences. An item with no elements stands for a missing one, and a list inside a
// list is packed into a vector, since a sequence holds only tensors.
#pragma once

#include "trace/formats/onnx/export/builder.hpp"

namespace reel::detail::onnx::exporting {

// `sequence`, known to hold such a list.
Tensor list_in(const Tensor& sequence, const Nest& nest);

Tensor empty_list(const Nest& nest);
Tensor constant_list(const Tensor& value, const Nest& nest);
Tensor list_with_rows(const Tensor& rows);

// `item` goes before `position`, or else at the end.
Tensor with_inserted(const Tensor& list, const Tensor& item, const Tensor& position = {});
Tensor item_of(const Tensor& list, const Tensor& index, const Shape& shape);

}  // namespace reel::detail::onnx::exporting
