#include "core/list.hpp"

#include <random>

#include "support/support.hpp"

namespace reel::test {
namespace {

using detail::List;

// A list beside its items as numbers, where 0 is a missing one.
struct Modelled {
  bool agrees() const {
    const auto size = std::ssize(numbers);
    // Nothing may lie hidden past the end.
    const List longer = list.resized(size + 40);
    bool has_item = false;
    for (std::int64_t i = 0; i < longer.size(); ++i) {
      const Tensor item = longer.at(i);
      if ((item.defined() ? item.item<int>() : 0) != (i < size ? numbers[i] : 0)) return false;
      has_item = has_item || item.defined();
    }
    return list.size() == size && list.any_item().defined() == has_item;
  }

  List list;
  std::vector<int> numbers;
};

Modelled merged(const Modelled& a, const Modelled& b) {
  Modelled sum{
      a.list.merged(b.list, [](const Tensor& x, const Tensor& y) { return maximum(x, y); }),
      a.numbers};
  sum.numbers.resize(std::max(a.numbers.size(), b.numbers.size()));
  for (std::size_t i = 0; i < b.numbers.size(); ++i)
    sum.numbers[i] = std::max(sum.numbers[i], b.numbers[i]);
  return sum;
}

Modelled completed(const Modelled& a, const Modelled& b) {
  Modelled whole{a.list.completed(b.list, [](const Tensor& like) { return like + 1; }), a.numbers};
  whole.numbers.resize(b.numbers.size());
  for (std::size_t i = 0; i < b.numbers.size(); ++i) {
    if (whole.numbers[i] == 0 && b.numbers[i] != 0) whole.numbers[i] = b.numbers[i] + 1;
  }
  return whole;
}

}  // namespace

TEST_CASE("lists hold what plain vectors would, and a change leaves the original alone") {
  std::mt19937 engine(5);
  const auto below = [&](int end) { return static_cast<int>(engine() % end); };
  std::vector<Modelled> lists(4);
  for (int step = 1; step <= 600; ++step) {
    Modelled next = lists[below(4)];
    const Modelled& other = lists[below(4)];
    const int size = below(200);
    switch (below(5)) {
      case 0:
        next.list = next.list.with(size, tensor(step));
        next.numbers.resize(std::max<std::size_t>(next.numbers.size(), size + 1));
        next.numbers[size] = step;
        break;
      case 1:
        next.list = next.list.resized(size);
        next.numbers.resize(size);
        break;
      case 2: next = merged(next, other); break;
      case 3: next = completed(next, other); break;
      default: {
        std::vector<Tensor> items(size);
        next.numbers.assign(size, 0);
        for (int i = 0; i < size; i += 1 + below(3)) items[i] = tensor(next.numbers[i] = step + i);
        next.list = List(items);
      }
    }
    lists[below(4)] = next;
    INFO(step);
    REQUIRE(std::ranges::all_of(lists, &Modelled::agrees));
  }
}

}  // namespace reel::test
