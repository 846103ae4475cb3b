#include <reel/tensor.hpp>

#include <reel/operation.hpp>

#include "core/backend.hpp"
#include "core/body.hpp"
#include "core/recorder.hpp"
#include "core/rows.hpp"

namespace reel {

using detail::body;
using detail::describe;
using detail::fail;

bool Tensor::has_value() const { return body(*this).has_value; }
DType Tensor::dtype() const { return body(*this).dtype; }
Device Tensor::device() const { return body(*this).device; }
const Shape& Tensor::shape() const& { return body(*this).shape; }
std::int64_t Tensor::size() const { return body(*this).size; }

std::string Tensor::name() const {
  const std::string node = Operation(*this).name();
  return node.empty() ? node : fmt::format("{}:{}", node, body(*this).output);
}

std::size_t Tensor::readable_size() const {
  if (!has_value()) {
    fail<FailedPrecondition>(
        "\"{}\" ({}) has no value while it is being recorded. Fetch it from a session or return it "
        "from the traced function, and branch on it with cond(), while_loop() or where()",
        name(), describe(*this));
  }
  return static_cast<std::size_t>(size());
}

void Tensor::read(void* destination, DType dtype, std::size_t count) const {
  if (readable_size() != count) {
    fail("item: needs exactly one element, got {}", describe(*this));
  }
  detail::Array host;
  host.data = destination;
  host.dtype = dtype;
  host.lay_out(shape());
  detail::backend_for(device()).copy(body(detail::in_memory(*this)), host);
}

void Tensor::fail_to_copy() const {
  fail<ResourceExhausted>("to_vector: out of memory for a copy of {}", describe(*this));
}

const void* Tensor::raw(DType wanted) const {
  readable_size();
  if (wanted != dtype()) {
    fail("data: {} cannot be seen as {}", describe(*this), wanted);
  }
  if (device() != cpu()) {
    fail("data: this {} is on {}; use to(cpu()) or to_vector()", describe(*this),
         to_string(device()));
  }
  if (!body(*this).contiguous) {
    fail("data: this {} is a strided view; use contiguous(x) or to_vector()", describe(*this));
  }
  return body(detail::in_memory(*this)).data;
}

Operation::Operation(const Tensor& tensor) : node_(body(tensor).node) {}

std::string Operation::name() const {
  const std::shared_ptr<detail::GraphRecorder> graph = node_.graph.lock();
  return graph ? graph->node_name(node_.index) : "";
}

}  // namespace reel
