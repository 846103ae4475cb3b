#include "trace/session/share_constants.hpp"

#include <algorithm>
#include <cstring>
#include <map>
#include <vector>

#include "core/element.hpp"

namespace reel::detail {
namespace {

// By buffer. Borrowed memory states no size, and is left out.
std::map<const BufferHeader*, std::vector<Body*>> large_constants(const GraphState& graph) {
  constexpr std::size_t fewest_bytes = 1024;
  std::map<const BufferHeader*, std::vector<Body*>> found;
  for (int i = 0; i < graph.size(); ++i) {
    if (graph.node(i).primitive != &constant_op) continue;
    Body& constant = body(graph.node(i).outputs[0]);
    if (constant.buffer && !is_opaque(constant.dtype) && constant.buffer->bytes >= fewest_bytes &&
        constant.buffer->bytes != SIZE_MAX) {
      found[constant.buffer.get()].push_back(&constant);
    }
  }
  return found;
}

}  // namespace

std::size_t share_constants(const GraphState& graph, const GraphState* earlier) {
  const auto known =
      earlier != nullptr ? large_constants(*earlier) : decltype(large_constants(graph))();
  std::multimap<std::size_t, const Body*> by_size;
  for (const auto& [buffer, users] : known) {
    if (users[0]->device == cpu()) by_size.emplace(buffer->bytes, users[0]);
  }
  std::size_t own_bytes = 0;
  for (const auto& [buffer, users] : large_constants(graph)) {
    if (known.contains(buffer)) continue;
    const char* start = static_cast<const char*>(buffer->data);
    const auto [first, last] = by_size.equal_range(users[0]->device == cpu() ? buffer->bytes : 0);
    const auto equal = std::find_if(first, last, [&](const auto& other) {
      return std::memcmp(other.second->buffer->data, start, other.first) == 0;
    });
    if (equal == last) {
      own_bytes += buffer->bytes;
      continue;
    }
    for (Body* constant : users) {
      const Buffer& shared = equal->second->buffer;
      constant->data = static_cast<char*>(shared->data) + (constant->as<char>() - start);
      constant->buffer = shared;
    }
  }
  return own_bytes;
}

}  // namespace reel::detail
