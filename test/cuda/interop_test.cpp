// DLPack on a GPU. The tests play another library, which has a stream of its own.
#include <future>

#include <reel/dlpack.hpp>

#include "core/body.hpp"
#include "cuda/on_gpu.hpp"

namespace reel::test {
namespace {

// From the CUDA runtime that the plugin has loaded, or from the simulator.
void* runtime_function(const char* name) {
  const char* plugin = std::getenv("REEL_CUDA_PLUGIN");  // NOLINT(concurrency-mt-unsafe)
  for (const char* path : {plugin, "libcudart.so.13", "libcudart.so.12"}) {
    if (void* library = path == nullptr ? nullptr : dlopen(path, RTLD_NOW | RTLD_NOLOAD)) {
      void* simulated = dlsym(library, "reel_runtime_function");
      return simulated == nullptr ? dlsym(library, name)
                                  : reinterpret_cast<void* (*)(const char*)>(simulated)(name);
    }
  }
  throw NotFound("the CUDA runtime is not loaded");
}

// On a thread of its own, so that the test's thread stays without a current device.
template <class... Arguments>
void call_runtime(const char* name, Arguments... arguments) {
  const auto on_first_gpu = [&] {
    const int status = reinterpret_cast<int (*)(int)>(runtime_function("cudaSetDevice"))(0);
    return status + reinterpret_cast<int (*)(Arguments...)>(runtime_function(name))(arguments...);
  };
  INFO(name);
  CHECK(std::async(std::launch::async, on_first_gpu).get() == 0);
}

void* foreign_stream() {
  static void* const stream = [] {
    constexpr unsigned non_blocking = 1;
    void* made = nullptr;
    call_runtime("cudaStreamCreateWithFlags", &made, non_blocking);
    return made;
  }();
  return stream;
}

// The other library's vector of bytes. Only `read` waits for its stream.
struct ForeignBytes {
  ForeignBytes() {
    REQUIRE(gpu_count() > 0);
    call_runtime("cudaMalloc", &data, bytes);
  }
  ForeignBytes(const ForeignBytes&) = delete;
  ForeignBytes& operator=(const ForeignBytes&) = delete;
  ~ForeignBytes() { call_runtime("cudaFree", data); }

  void fill(int byte) const { call_runtime("cudaMemsetAsync", data, byte, bytes, stream); }
  void copy_from(const void* source) const {
    call_runtime("cudaMemcpyPeerAsync", data, 0, source, 0, bytes, stream);
  }

  Tensor read() const {
    constexpr int to_host = 2;
    std::vector<std::uint8_t> values(bytes);
    call_runtime("cudaMemcpyAsync", values.data(), data, bytes, to_host, stream);
    call_runtime("cudaStreamSynchronize", stream);
    return tensor(values);
  }

  static constexpr std::int64_t size = 4096;
  std::size_t bytes = size;
  void* stream = gpu_count() > 0 ? foreign_stream() : nullptr;
  void* data = nullptr;
};

Tensor bytes_of(int value) { return full({ForeignBytes::size}, value, uint8); }

}  // namespace

TEST_CASE("a GPU's tensors and views pass through DLPack, with a copy only if they are shared",
          "[.gpu][solvers]") {
  const Device last = cuda(gpu_count() - 1);
  for (const DType dtype : {boolean, int8, int64, bfloat16, float32}) {
    const Tensor x = cast(reshape(arange(24), {2, 3, 4}), dtype).to(last);
    for (const Tensor& view : {x, transpose(x)(Slice{.step = -2}), x(1, 2, 3), x(Slice{0, 0}),
                               broadcast_to(x(1, 1), {5, 4})}) {
      DLManagedTensor* exported = to_dlpack(view);
      const DLTensor first = exported->dl_tensor;
      CHECK(first.device.device_type == kDLCUDA);
      CHECK(first.device.device_id == last.index);
      const Tensor back = from_dlpack(exported);
      CHECK(back.device() == last);
      CHECK(same(back, view));
      DLManagedTensor* again = to_dlpack(back);
      CHECK((view.size() == 0 || again->dl_tensor.data != first.data));
      again->deleter(again);
    }
  }
  Tensor unshared = ones({40}).to(last) + 1;
  const void* data = detail::body(unshared).data;
  const Tensor returned = from_dlpack(to_dlpack(std::move(unshared)));
  CHECK(detail::body(returned).data == data);
}

TEST_CASE("another stream waits for an exported tensor, and reel waits before it reuses the memory",
          "[.gpu][solvers]") {
  const ForeignBytes copy;
  const Tensor two = bytes_of(2).to(cuda(0));
  DLManagedTensor* exported = to_dlpack(two + 1, copy.stream);
  copy.copy_from(exported->dl_tensor.data);
  CHECK(same(copy.read(), bytes_of(3)));

  copy.fill(0);
  copy.copy_from(exported->dl_tensor.data);
  exported->deleter(exported);
  const Tensor in_its_place = two + 5;
  CHECK(same(in_its_place, bytes_of(7)));
  CHECK(same(copy.read(), bytes_of(3)));
}

TEST_CASE("reel waits for an imported tensor, and its owner waits before it reuses the memory",
          "[.gpu][solvers][replays]") {
  ForeignBytes owned;
  std::int64_t size = ForeignBytes::size;
  DLManagedTensor managed{
      {owned.data, {kDLCUDA, 0}, 1, {kDLUInt, 8, 1}, &size, nullptr, 0},
      &owned,
      [](DLManagedTensor* self) { static_cast<ForeignBytes*>(self->manager_ctx)->fill(99); }};
  const auto doubled = [](Tensor x) { return std::move(x) * 2; };
  const auto traced = trace([&](const Tensor& x) { return doubled(doubled(x)); });
  for (int run = 1; run <= 4; ++run) {
    owned.fill(run);
    Tensor imported = from_dlpack(&managed, owned.stream);
    CHECK(same(imported, bytes_of(run)));
    const Tensor replayed = traced(imported);
    const Tensor eager = doubled(std::exchange(imported, {}));
    CHECK(same(owned.read(), bytes_of(99)));
    CHECK(same(eager, bytes_of(2 * run)));
    CHECK(same(replayed, bytes_of(4 * run)));
  }
}

TEST_CASE("a DLPack tensor that no GPU could read is refused, and released", "[.gpu][solvers]") {
  const ForeignBytes owned;
  std::int64_t size = 4;
  int released = 0;
  DLManagedTensor managed{{owned.data, {kDLCUDA, 0}, 1, {kDLFloat, 32, 1}, &size, nullptr, 2},
                          &released,
                          [](DLManagedTensor* self) { ++*static_cast<int*>(self->manager_ctx); }};
  CHECK(refuses([&] { from_dlpack(&managed); }, "must be aligned for float32"));
  managed.dl_tensor.device.device_id = gpu_count();
  CHECK(refuses([&] { from_dlpack(&managed); }, "there is no device"));
  CHECK(released == 2);
}

}  // namespace reel::test
