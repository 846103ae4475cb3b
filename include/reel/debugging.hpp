#pragma once

#pragma GCC visibility push(default)
namespace reel {

/// While it lives, the first op on this thread whose result holds a NaN throws InvalidArgument,
/// with its name and the types and shapes of its inputs. It covers gradients and replays too, and
/// slows every op.
///
///     const NanCheck check;
///     sqrt(tensor(-1.F));   // throws "sqrt: made a NaN from float32[]"
class NanCheck {
 public:
  NanCheck();
  NanCheck(const NanCheck&) = delete;
  NanCheck& operator=(const NanCheck&) = delete;
  ~NanCheck();

 private:
  bool was_checking_;
};

}  // namespace reel
#pragma GCC visibility pop
