#include "distributed/exchange_queue.hpp"

#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>

namespace reel::detail {

void ExchangeQueue::add(std::string_view description, std::optional<Exchange> exchange) {
  Note note{crc32_z(0, reinterpret_cast<const Bytef*>(description.data()), description.size())};
  constexpr std::string_view more = "...";
  if (const std::size_t kept =
          description.copy(note.text.data(), note.text.size() - more.size() - 1);
      kept < description.size()) {
    more.copy(note.text.data() + kept, more.size());
  }
  entries_.push_back({note, exchange});
}

int ExchangeQueue::advance() {
  int ended = 0;
  while (!entries_.empty()) {
    Entry& oldest = entries_.front();
    if (stage_ == Stage::waiting) {
      transport_.start({Routing::all_gather, uint8, sizeof(Note), &oldest.note, notes_.data()});
      stage_ = Stage::notes;
    }
    if (!transport_.is_done()) {
      break;
    }
    ++ended;
    if (stage_ == Stage::notes && notes_agree() && oldest.exchange) {
      transport_.start(*oldest.exchange);
      stage_ = Stage::data;
    } else {
      entries_.pop_front();
      stage_ = Stage::waiting;
    }
  }
  return ended;
}

bool ExchangeQueue::notes_agree() {
  const auto other =
      std::ranges::find_if(notes_, [&](const Note& note) { return note != notes_[0]; });
  if (other != notes_.end() && disagreement_.empty()) {
    disagreement_ = fmt::format("the ranks disagree: rank 0 is at {}, but rank {} is at {}{}",
                                notes_[0].text.data(), other - notes_.begin(), other->text.data(),
                                other->text == notes_[0].text ? ", which differs further on" : "");
  }
  return other == notes_.end();
}

}  // namespace reel::detail
