// What the results of a replay keep alive.
#include "core/body.hpp"
#include "support/support.hpp"

namespace reel::test {
namespace {

Tensor corner_of_gram(const Tensor& x) { return matmul(x, transpose(x))(Slice{-3}, 0); }

void check_holds_only_itself(const Tensor& corner) {
  CHECK(same(corner, full({3}, 5.F)));
  CHECK(detail::body(corner).buffer->bytes == 3 * sizeof(float));
}

}  // namespace

TEST_CASE_METHOD(InStore, "a small result does not keep what it was cut from") {
  const Tensor value = ones({90, 5});
  SECTION("traced") {
    check_holds_only_itself(trace(corner_of_gram)(value));
    check_holds_only_itself(trace([](const Tensor& x) {
      return cond(sum(x) > 0, [&] { return corner_of_gram(x); }, [] { return zeros({3}); });
    })(value));
    const Variable table(full({1000, 3}, 5.F));
    check_holds_only_itself(trace([&] { return table.read()(7); })());
  }
  SECTION("in a session") {
    const InteractiveSession session;
    const Tensor x = placeholder(float32, {unknown, 5});
    check_holds_only_itself(session.run(corner_of_gram(x), {{x, value}}));
  }
  SECTION("from a tracer") {
    const Tracer tracer;
    const Tensor x = tracer.input("x", value);
    const Tensor y = corner_of_gram(x);
    check_holds_only_itself(eval(y, {{x, value}}));
    const auto again = tracer.function({x}, y);
    const Scope eager = store.as_default();
    check_holds_only_itself(again(value));
  }
}

TEST_CASE("a result that is most of its memory is not copied") {
  const Tensor x = ones({900, 4});
  const Tensor tail = trace([](const Tensor& in) { return in(Slice{1}); })(x);
  CHECK(tail.data<float>().data() == &x.data<float>()[4]);
}

}  // namespace reel::test
