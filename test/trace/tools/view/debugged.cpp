// Holds tensors for debugger.sh to look at.
#include <csignal>

#include <reel/reel.hpp>

int main() {
  using namespace reel;
  const Tensor turned = transpose(reshape(arange(6), {2, 3}));
  const Tensor brain = tensor({1.5, -2.0}, bfloat16);
  const Tensor flag = tensor(true);
  const std::vector many{arange(100.0)};
  const Tensor none;
  const InteractiveSession session;
  const Tensor fed = placeholder(float64, {unknown, 3});
  const Tensor any = placeholder(uint8);
  std::raise(SIGTRAP);
}
