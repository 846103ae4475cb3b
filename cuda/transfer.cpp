#include "transfer.hpp"

#include <algorithm>
#include <cstring>
#include <vector>

#include "event.hpp"
#include "gpu.hpp"
#include "kernels.hpp"
#include "memory.hpp"
#include "status.hpp"

namespace reel::detail::gpu {
namespace {

constexpr std::size_t small_block = 16 << 10;
constexpr std::size_t large_block = 4 << 20;
// Less crosses the bus in the time that ordering two streams takes.
constexpr std::size_t least_sent_ahead = 256 << 10;
constexpr const char* uploading = "uploading a tensor";

bool is_plain(const Array& array, DType dtype) { return array.contiguous && array.dtype == dtype; }

// A row-major array like `model`, in `memory`.
Array on_host(const Array& model, DType dtype, std::vector<char>& memory) {
  Array array;
  array.dtype = dtype;
  array.lay_out(model.shape);
  memory.resize(array.bytes());
  array.data = memory.data();
  return array;
}

// Calls `fill` with row-major memory of `dtype` on the current GPU, which then becomes `to`.
template <class Fill>
void fill_through_dense(const Array& to, DType dtype, const Fill& fill) {
  if (is_plain(to, dtype)) {
    return fill(to);
  }
  const Temporary dense(dtype, to.shape);
  fill(dense);
  copy_within(dense, to);
}

void upload(const Array& from, const Array& to) {
  std::vector<char> memory;
  const Array dense = from.contiguous ? from : on_host(from, from.dtype, memory);
  if (!from.contiguous) {
    cpu_backend().copy(from, dense);
  }
  const Using in_use(to.device);
  fill_through_dense(to, from.dtype, [&](const Array& target) {
    dense.bytes() <= most_carried ? carry_bytes(dense.as<char>(), target.as<char>(), dense.bytes())
                                  : Gpu::current().staging->upload(dense, target);
  });
}

void download(const Array& from, const Array& to) {
  const Using in_use(from.device);
  const Dense source(from);
  std::vector<char> memory;
  const Array dense = is_plain(to, from.dtype) ? to : on_host(to, from.dtype, memory);
  check(cudaMemcpyAsync(dense.data, source.data, source.bytes(), cudaMemcpyDeviceToHost,
                        current_stream()),
        "reading a tensor");
  Gpu::current().fault.wait_and_throw();
  if (dense.data != to.data) {
    cpu_backend().copy(dense, to);
  }
}

// Makes what `waiting` does next come after what `busy` has been given.
void wait_for(Gpu& busy, Gpu& waiting) {
  const Using in_use(busy);
  check(cudaStreamWaitEvent(waiting.stream, mark(busy.stream).get(), 0), "ordering two devices");
}

void copy_between(const Array& from, const Array& to) {
  Gpu& giver = Gpu::of(from.device);
  Gpu& taker = Gpu::of(to.device);
  const Using giving(giver);
  const Dense source(from);
  const Using taking(taker);
  fill_through_dense(to, from.dtype, [&](const Array& target) {
    wait_for(giver, taker);
    check(cudaMemcpyPeerAsync(target.data, to.device.index, source.data, from.device.index,
                              source.bytes(), taker.stream),
          "copying between devices");
    // The elements may follow from a bad value.
    check(cudaMemcpyPeerAsync(taker.fault.incoming, to.device.index, giver.fault.own,
                              from.device.index, sizeof(Fault), taker.stream),
          "copying between devices");
    adopt_fault(taker.fault.incoming);
    wait_for(taker, giver);  // which may reuse the source's memory
  });
}

}  // namespace

Staging::Block& Staging::next_of(std::deque<Block>& ring, std::size_t size, std::size_t most) {
  const bool is_free = !ring.empty() && has_passed(ring.front().free_after);
  if (!is_free && ring.size() < most) {
    Block block;
    check(cudaMallocHost(&block.memory, size), "pinning host memory");
    check(cudaEventCreateWithFlags(&block.free_after, cudaEventDisableTiming),
          "pinning host memory");
    return ring.emplace_back(block);
  }
  if (!is_free) {
    check(cudaEventSynchronize(ring.front().free_after), "waiting for an upload");
  }
  ring.push_back(ring.front());
  ring.pop_front();
  return ring.back();
}

bool Staging::send_ahead(Block& block, const Array& to) {
  if (block.twin == nullptr && cudaMalloc(&block.twin, large_block) != cudaSuccess) {
    static_cast<void>(cudaGetLastError());
    return false;
  }
  if (stream_ == nullptr) {
    check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), uploading);
  }
  check(cudaMemcpyAsync(block.twin, block.memory, to.bytes(), cudaMemcpyHostToDevice, stream_),
        uploading);
  check(cudaStreamWaitEvent(current_stream(), mark(stream_).get(), 0), uploading);
  Array twin = to;
  twin.data = block.twin;
  copy_within(twin, to);
  return true;
}

void Staging::upload(const Array& from, const Array& to) {
  const std::lock_guard lock(mutex_);
  const std::size_t bytes = from.bytes();
  Array piece = to;
  piece.dtype = uint8;
  for (std::size_t done = 0; done < bytes; done += large_block) {
    const std::size_t count = std::min(large_block, bytes - done);
    Block& block =
        count <= small_block ? next_of(small_, small_block, 256) : next_of(large_, large_block, 32);
    std::memcpy(block.memory, from.as<char>() + done, count);
    piece.data = to.as<char>() + done;
    piece.lay_out({static_cast<std::int64_t>(count)});
    if (count < least_sent_ahead || !send_ahead(block, piece)) {
      check(cudaMemcpyAsync(piece.data, block.memory, count, cudaMemcpyHostToDevice,
                            current_stream()),
            uploading);
    }
    check(cudaEventRecord(block.free_after, current_stream()), uploading);
  }
}

void Staging::release() {
  const std::lock_guard lock(mutex_);
  for (std::deque<Block>* ring : {&small_, &large_}) {
    for (const Block& block : std::exchange(*ring, {})) {
      check(cudaEventSynchronize(block.free_after), "freeing pinned memory");
      check(cudaEventDestroy(block.free_after), "freeing pinned memory");
      if (block.twin != nullptr) {
        check(cudaFree(block.twin), "freeing pinned memory");
      }
      check(cudaFreeHost(block.memory), "freeing pinned memory");
    }
  }
}

void copy_anywhere(const Array& from, const Array& to) {
  if (to.size == 0) {
    return;
  }
  if (from.device == cpu()) {
    return upload(from, to);
  }
  if (to.device == cpu()) {
    return download(from, to);
  }
  if (from.device != to.device) {
    return copy_between(from, to);
  }
  const Using in_use(to.device);
  copy_within(from, to);
}

}  // namespace reel::detail::gpu
