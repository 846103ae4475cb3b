#include <cstring>

#include <reel/dlpack.hpp>
#include <reel/fmt.hpp>
#include <reel/xtensor.hpp>

#include "support/support.hpp"

namespace reel::test {

TEST_CASE("borrowed memory is shared, never written, and kept by its owner") {
  auto owner = std::make_shared<std::vector<float>>(std::vector{1.F, 2.F, 3.F, 4.F});
  const std::weak_ptr watch = owner;
  const std::span<const float> elements = *owner;
  {
    const Tensor view = borrow(elements, {2, unknown}, std::move(owner))(1);
    CHECK(view.data<float>().data() == &elements[2]);
    CHECK(near(sum(borrow(elements) + 1), 14));
    const Variable v(borrow(elements));
    v.assign_add(ones({4}));
    CHECK(*watch.lock() == std::vector{1.F, 2.F, 3.F, 4.F});
  }
  CHECK(watch.expired());
  CHECK(refuses([] { borrow<int>({}, {3}); }, "it has 0 elements"));
}

TEST_CASE("borrowing accepts unaligned memory") {
  alignas(8) std::array<char, 9> bytes{};
  const double value = 2.5;
  std::memcpy(&bytes[1], &value, sizeof value);
  CHECK(near(detail::borrow_elements(&bytes[1], 1, float64, {}, {}), value));
}

TEST_CASE("arrays pass to and from xtensor without a copy") {
  xt::xarray<float> array = {{1, 2}, {3, 4}};
  CHECK(same(from_xtensor(array * 2.F), tensor({{2.F, 4.F}, {6.F, 8.F}})));
  const float* memory = array.data();
  const Tensor x = from_xtensor(std::move(array));
  CHECK(x.data<float>().data() == memory);
  CHECK(as_xtensor<float>(x).data() == memory);
  const auto view = as_xtensor<float>(transpose(x + 1));
  CHECK(view(0, 1) == 4);
  CHECK(refuses([&] { as_xtensor<int>(x); }, "cannot be seen as int32"));
}

TEST_CASE("fmt prints tensors, shapes, types and devices") {
  const Tensor x = tensor({1, 2});
  CHECK(fmt::format("{} {}{} {}", x, x.dtype(), x.shape(), x.device()) == "[1 2] int32[2] cpu:0");
}

TEST_CASE("every type and view passes through DLPack, in row-major order") {
  for (const DType dtype : {boolean, int8, int64, uint16, float16, bfloat16, float32, float64}) {
    const Tensor x = cast(reshape(arange(24), {2, 3, 4}), dtype);
    for (const Tensor& view : {x, transpose(x)(Slice{.step = -2}), x(1, 2, 3), x(Slice{0, 0}),
                               broadcast_to(x(1, 1), {5, 4}), flip(x(Slice{1}), 0)}) {
      DLManagedTensor* lent = to_dlpack(view);
      const DLTensor& given = lent->dl_tensor;
      std::int64_t stride = 1;
      for (int axis = given.ndim - 1; axis >= 0; stride *= given.shape[axis--]) {
        CHECK(given.strides[axis] == stride);
      }
      const void* data = given.data;
      const Tensor back = from_dlpack(lent);
      CHECK(same(back, view));
      CHECK((view.size() == 0 || detail::elements_of(back).data == data));
    }
  }
  CHECK(refuses([] { to_dlpack(string_tensor("a")); }, "DLPack has no type for string"));
}

TEST_CASE_METHOD(InStore, "what another library does to lent memory changes nothing in reel") {
  const auto scribble_on = [](Tensor x) {
    const std::size_t bytes = x.size() * sizeof(float);
    DLManagedTensor* lent = to_dlpack(std::move(x));
    std::memset(lent->dl_tensor.data, 0, bytes);
    lent->deleter(lent);
  };
  const Tensor x = full({6}, 4.F) + 1;
  const Variable w(full({6}, 5.F));
  const std::vector owned(6, 5.F);
  const auto constant_five = trace([] { return tensor(std::vector(6, 5.F)); });
  Tape tape;
  const Tensor y = log(w);
  for (int round = 0; round < 2; ++round) {
    scribble_on(x);
    scribble_on(reshape(x, {2, 3}));
    scribble_on(w.read());
    scribble_on(borrow(std::span(owned)));
    scribble_on(constant_five());
  }
  for (const Tensor& each : {x, w.read(), tensor(owned), constant_five()}) {
    CHECK(same(each, full({6}, 5.F)));
  }
  CHECK(near(tape.gradient(y, w), full({6}, 0.2F)));
}

TEST_CASE_METHOD(InStore, "a variable does not follow memory that it was set from") {
  std::vector owned(6, 5.F);
  const Variable made(borrow<float>(owned));
  const Variable assigned(zeros({6}));
  assigned.assign(borrow<float>(owned));
  const Variable replayed(zeros({6}));
  trace([&](const Tensor& x) { replayed.assign(x); })(borrow<float>(owned));
  owned.assign(6, 0);
  for (const Variable& each : {made, assigned, replayed}) CHECK(same(each, full({6}, 5.F)));
}

TEST_CASE("a tensor that is the only owner of its elements is lent without a copy") {
  Tensor x = ones({3, 5}) * 2;
  const void* data = x.data<float>().data();
  DLManagedTensor* lent = to_dlpack(std::move(x));
  CHECK(lent->dl_tensor.data == data);
  lent->deleter(lent);
}

TEST_CASE("a DLPack tensor is released with its last view, or when it is refused") {
  std::array values{0.F, 1.F, 2.F, 3.F, 4.F};
  std::array<std::int64_t, 2> shape{2, 2};
  int released = 0;
  DLManagedTensor managed{
      {values.data(), {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape.data(), nullptr, sizeof(float)},
      &released,
      [](DLManagedTensor* self) { ++*static_cast<int*>(self->manager_ctx); }};
  Tensor row = from_dlpack(&managed)(1);
  CHECK(same(row, tensor({3.F, 4.F})));
  CHECK(released == 0);
  row = {};
  CHECK(released == 1);
  managed.dl_tensor.dtype = {kDLComplex, 64, 1};
  CHECK(refuses([&] { from_dlpack(&managed); }, "there is no type for code 5"));
  managed.dl_tensor.device.device_type = kDLOpenCL;
  CHECK(refuses([&] { from_dlpack(&managed); }, "not in host memory"));
  CHECK(released == 3);
}

}  // namespace reel::test
