#include "cpu/kernels.hpp"

#include <cstring>
#include <deque>

namespace reel::detail::host {

void clear(const Array& array) {
  if (array.size != 0) std::memset(array.data, 0, array.bytes());
}

Temporary::Temporary(DType element_type, const Shape& extents) {
  dtype = element_type;
  lay_out(extents);
  buffer_ = host_buffer(checked_bytes(*this));
  data = buffer_->data;
}

Temporary::Temporary(DType element_type, const Array& source)
    : Temporary(element_type, source.shape) {
  copy(source, *this);
}

void Dense::copy_from(const Array& array) {
  const Temporary dense(array.dtype, array);
  data_ = dense.data;
  copy_ = dense.buffer();
}

void run_widened(const KernelCall& call, void (*kernel)(const KernelCall&)) {
  std::deque<Temporary> wide;
  SmallVector<const Array*, 8> inputs;
  SmallVector<const Array*, 8> outputs;
  for (const Array* input : call.inputs) {
    inputs.push_back(is_half_type(input->dtype) ? &wide.emplace_back(float32, *input) : input);
  }
  for (const Array* output : call.outputs) {
    outputs.push_back(is_half_type(output->dtype) ? &wide.emplace_back(float32, output->shape)
                                                  : output);
  }
  kernel({inputs, outputs, call.attributes, call.context, call.prepared});
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i] != call.outputs[i]) copy(*outputs[i], call.out(i));
  }
}

}  // namespace reel::detail::host
