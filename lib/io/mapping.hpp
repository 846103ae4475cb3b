// Weights that are used where they lie in a file.
#pragma once

#include "io/file.hpp"
#include "io/pages.hpp"

namespace reel::detail {

// A file's contents, as memory that never changes. It holds a lease on the file, so a program that
// opens that for writing waits until the contents have been copied.
class Mapping final : public Pages, public std::enable_shared_from_this<Mapping> {
 public:
  // Null where no lease is granted, as for another user's file.
  static std::shared_ptr<Mapping> of(std::shared_ptr<const File> file);

  ~Mapping() override;

  // The bytes must lie in the file, and for a tensor be aligned for its type.
  Tensor tensor(std::uint64_t offset, const Spec& spec) const;
  void read(std::uint64_t offset, void* destination, std::size_t bytes) const;
  void rest(const void* data, std::size_t bytes) const noexcept override;

 private:
  explicit Mapping(std::shared_ptr<const File> file);

  static void watch_leases();
  void leave_file();

  std::shared_ptr<const File> file_;
  std::size_t size_;
  char* start_ = nullptr;
  bool is_copied_ = false;
};

}  // namespace reel::detail
