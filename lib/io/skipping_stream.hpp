#pragma once

#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include <algorithm>

#include "io/file.hpp"

namespace reel::detail {

// Protobuf's view of a file, which does not read what it skips.
class SkippingStream final : public google::protobuf::io::CopyingInputStream {
 public:
  explicit SkippingStream(const File& file) : file_(file), size_(file.size()) {}

  int Read(void* destination, int most) override {
    const std::uint64_t start = position_;
    const int count = Skip(most);
    file_.read(start, destination, count);
    return count;
  }
  int Skip(int most) override {
    const std::uint64_t count = std::min<std::uint64_t>(most, size_ - position_);
    position_ += count;
    return static_cast<int>(count);
  }

 private:
  const File& file_;
  std::uint64_t size_;
  std::uint64_t position_ = 0;
};

}  // namespace reel::detail
