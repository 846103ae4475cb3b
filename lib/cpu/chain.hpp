// A chain of elementwise ops as stages, for arrays that are seen as rows and columns.
#pragma once

#include <vector>

#include "core/allocator.hpp"
#include "core/op_attributes.hpp"
#include "cpu/loops.hpp"

namespace reel::detail::host {

struct ChainArray {
  enum class Access : std::uint8_t {
    adjacent,
    scalar,    // through a vector of copies
    repeated,  // an element for each row
  };

  Access access;
  bool holds_bools;
  int64_t row_stride;
};

class Chain {
 public:
  // `arrays` are the inputs and then the outputs.
  Chain(const ChainAttributes& links, std::vector<ChainArray> arrays);

  // The elements that pass through the stages together.
  int64_t batch() const { return batch_vectors * width_; }
  int64_t stages() const { return std::ssize(for_batches_); }

  // On a block that lies so many elements into each of the arrays at `starts`.
  void run(char* const* starts, const int64_t* offsets, int64_t rows, int64_t columns) const;

  // For many blocks: one thread's working memory, for the arrays at `starts`.
  class Runner {
   public:
    Runner(const Chain& chain, char* const* starts);

    // On a block that lies so many elements into each array.
    void run(const int64_t* offsets, int64_t rows, int64_t columns) const;

   private:
    const Chain& chain_;
    char* const* starts_;
    Scratch<Stream> streams_;
    Scratch<float> memory_;
  };

 private:
  int64_t width_ = loops<float>().vector_width;
  std::vector<ChainArray> arrays_;
  decltype(ChainLoops::run) run_;
  std::vector<Stage> for_batches_;
  std::vector<Stage> for_vectors_;
  // A single op on floats needs no stages. The output is the first of these arrays.
  ElementwiseLoop lone_loop_ = nullptr;
  SmallVector<int, 4> lone_arrays_;
  std::size_t streams_;  // the arrays, and then temporaries
};

}  // namespace reel::detail::host
