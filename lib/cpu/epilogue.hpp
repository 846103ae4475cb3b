// The chain that follows a product or convolution. It runs on each block of the result as soon as
// that is whole, so the result crosses memory once, and it gives the bits of separate ops.
#pragma once

#include <memory>

#include "core/backend.hpp"
#include "cpu/chain.hpp"

namespace reel::detail::host {

// Prepared for one site. All its arrays are seen as matrices with the result's last extent.
class Epilogue {
 public:
  // Backend::takes_epilogue.
  static bool suits(bool is_convolution, const ChainAttributes& chain,
                    std::span<const Array* const> inputs, std::span<const Array* const> outputs);

  // If the kernel `takes_addend`, a first sum is left to it, which does that in registers.
  Epilogue(const KernelCall& site, ChainAttributes chain, bool takes_addend);

  // One run, which threads share.
  class Call {
   public:
    Call(const Epilogue& epilogue, const KernelCall& call);

    // Where the kernel writes its result.
    const Array& result() const { return result_; }
    bool has_chain() const { return epilogue_.chain_ != nullptr; }

    // It has no data if there is none.
    template <class T>
    Matrix<const T> addend() const {
      const std::size_t i = epilogue_.addend_;
      return {i == 0 ? nullptr : reinterpret_cast<const T*>(starts_[i]),
              epilogue_.arrays_[i].row_stride, 1};
    }

    // On the block of the result that starts at `first`.
    void run(const void* first, int64_t rows, int64_t columns) const;
    // On as many threads as pay.
    void run_on_all() const;

   private:
    const Epilogue& epilogue_;
    const Array& result_;
    SmallVector<Buffer, 2> copies_;
    SmallVector<char*, 16> starts_;
  };

 private:
  void add_operand(const Array& operand, const Shape& shape);
  void leave_first_sum(ChainAttributes& chain);

  // As the chain numbers them: the result, the other inputs, and the outputs.
  std::vector<ChainArray> arrays_;
  SmallVector<bool, 16> is_copied_;  // since it is no such matrix
  std::size_t addend_ = 0;
  std::size_t result_ = 0;        // the output that the kernel writes to
  bool result_is_final_ = false;  // if so, the chain does not write that one
  std::unique_ptr<const Chain> chain_;
};

}  // namespace reel::detail::host
