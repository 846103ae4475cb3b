#include <reel/progress_bar.hpp>

#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "base/fail.hpp"

namespace reel {
namespace {

bool on_terminal() { return isatty(STDOUT_FILENO) != 0; }

void draw(const std::string& line, const char* ending) {
  // Return to the start of the line, and clear what an earlier, longer one left.
  std::printf(on_terminal() ? "\r%s\x1b[K%s" : "%s%s", line.c_str(), ending);
  std::fflush(stdout);
}

}  // namespace

ProgressBar::ProgressBar(std::string label, std::int64_t total)
    : label_(std::move(label)), total_(total) {
  if (total < 0) detail::fail("ProgressBar: the total cannot be {}", total);
}

ProgressBar::~ProgressBar() {
  try {
    draw(text(), "\n");
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): no memory for a last line
  }
}

void ProgressBar::step(std::string_view note) {
  ++done_;
  note_ = note;
  stepped_ = Clock::now();
  if (stepped_ - drawn_ < std::chrono::milliseconds(100)) return;
  drawn_ = stepped_;
  if (on_terminal()) draw(text(), "");
}

std::string ProgressBar::text() const {
  constexpr std::int64_t width = 20;
  const std::int64_t filled = done_ >= total_ ? width : width * done_ / total_;
  std::string line =
      fmt::format("{} [{:<{}}] {}/{}", label_, std::string(filled, '#'), width, done_, total_);
  if (done_ > 0) {
    const std::chrono::duration<double, std::milli> elapsed = stepped_ - start_;
    line += fmt::format("  {:.2f} ms/step", elapsed.count() / static_cast<double>(done_));
  }
  if (!note_.empty()) line += "  " + note_;
  // Control characters in a label must not steer the terminal.
  std::ranges::replace_if(line, [](unsigned char c) { return c < ' ' || c == 0x7F; }, ' ');
  return line;
}

}  // namespace reel
