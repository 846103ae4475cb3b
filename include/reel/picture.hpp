#pragma once

#include <filesystem>
#include <optional>

#include <reel/graph.hpp>
#include <reel/profile.hpp>

#pragma GCC visibility push(default)
namespace reel {

/// Options of `save_picture`.
struct PictureOptions {
  /// How many levels of scopes are unfolded. By default, as many as keep it to about 40 boxes.
  std::optional<int> depth{};
  /// Of replays of this graph. Each box then shows its time.
  std::optional<Profile> profile{};
};

/// Draws `graph` in the format of the ending of `path`: ".dot", ".svg", or ".html" for a page that
/// needs no other file, in which scopes fold and unfold. The last two run Graphviz's `dot`.
void save_picture(const std::filesystem::path& path, const Graph& graph,
                  const PictureOptions& options = {});

}  // namespace reel
#pragma GCC visibility pop
