// The exchanges between hosts, in the order that they were started.
#pragma once

#include <array>
#include <deque>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "distributed/transport.hpp"

namespace reel::detail {

// Before each exchange the ranks swap notes of what they are about to do. So all of them see a
// disagreement, skip that exchange, and stay in step. One thread uses it at a time.
class ExchangeQueue {
 public:
  // The note of a rank whose program has ended.
  static constexpr std::string_view leaving = "its end";

  explicit ExchangeQueue(Transport& transport) : transport_(transport), notes_(transport.size) {}

  // With no exchange, the ranks only meet and agree.
  void add(std::string_view description, std::optional<Exchange> exchange);

  // Does what needs no waiting, and gives the number of stages that ended.
  int advance();

  bool empty() const { return entries_.empty(); }
  // These two are of the oldest entry.
  bool is_moving_data() const { return stage_ == Stage::data; }
  std::string_view description() const { return entries_.front().note.text.data(); }

  // The first since the last call; empty if there was none.
  std::string take_disagreement() { return std::exchange(disagreement_, {}); }

 private:
  struct Note {
    bool operator==(const Note&) const = default;

    std::uint64_t digest = 0;  // of the whole description
    std::array<char, 184> text{};
  };

  struct Entry {
    Note note;
    std::optional<Exchange> exchange;
  };

  enum class Stage : std::uint8_t { waiting, notes, data };

  bool notes_agree();

  Transport& transport_;
  std::deque<Entry> entries_;
  Stage stage_ = Stage::waiting;
  std::vector<Note> notes_;
  std::string disagreement_;
};

}  // namespace reel::detail
