#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <iosfwd>
#include <memory>
#include <string>
#include <vector>

#pragma GCC visibility push(default)
namespace reel {

namespace detail {
struct Access;
struct Timeline;
}  // namespace detail

/// What some calls of ops took together.
struct Cost {
  std::string name;        ///< Of the op, scope or node.
  std::int64_t calls = 0;  ///< How many.
  double seconds = 0;      ///< For a branch or loop, without the ops inside.
  double bytes = 0;        ///< Each input read once, and each output written once.
  double flop = 0;         ///< Counted for products, convolutions and attention only.
};

/// What `profile` found. Each list has the slowest first.
struct Profile {
  /// Writes each of the first million calls, as a JSON trace that Perfetto opens.
  void save_trace(const std::filesystem::path& path) const;

  /// Of the whole action, with what is no op: planning, and the caller's code.
  double seconds = 0;
  std::vector<Cost> by_op;     ///< Such as "MatMul".
  std::vector<Cost> by_scope;  ///< Such as "net/dense", with the scopes inside it.
  /// Of replays only. A step that joins several nodes counts for the last of them.
  std::vector<Cost> by_node;
  /// The most host memory that the process held beyond what it did before, in blocks over 16 KiB.
  std::size_t peak_bytes = 0;
  std::size_t peak_gpu_bytes = 0;  ///< The same for all GPUs, in blocks of any size.

 private:
  friend struct detail::Access;
  std::shared_ptr<const detail::Timeline> state_;
};

/// Calls `action` once, and measures each op that this thread runs meanwhile, eagerly or replayed.
/// It waits for the GPU after each. Profiles do not nest.
///
///     std::cout << profile([&] { step(batch); });
Profile profile(const std::function<void()>& action);

/// Tables of the slowest ops and scopes.
std::string to_string(const Profile& profile);

/// Writes `to_string(profile)`.
std::ostream& operator<<(std::ostream& stream, const Profile& profile);

}  // namespace reel
#pragma GCC visibility pop
