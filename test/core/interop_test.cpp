#include <cstring>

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

}  // namespace reel::test
