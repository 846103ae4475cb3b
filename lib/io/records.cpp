#include <reel/records.hpp>

#include <exception>

#include "io/file_kind.hpp"
#include "io/gzip.hpp"
#include "io/record_frame.hpp"
#include "io/temporary.hpp"

namespace reel {

using namespace detail;

struct RecordWriter::State {
  explicit State(const std::filesystem::path& path)
      : temporary(replaceable_file(path)), file(File::create(temporary.path())) {}

  Temporary temporary;
  File file;
  std::string pending;
  int exceptions = std::uncaught_exceptions();
};

RecordWriter::RecordWriter(const std::filesystem::path& path)
    : state_(std::make_unique<State>(path)) {}

RecordWriter::~RecordWriter() {
  try {
    if (state_ && std::uncaught_exceptions() == state_->exceptions) close();
  } catch (const std::exception& error) {
    try_to_warn(error.what());
  }
}

void RecordWriter::write(std::string_view record) {
  constexpr std::size_t batch_bytes = 1 << 16;
  if (!state_) fail<FailedPrecondition>("RecordWriter: it is closed, or a write has failed");
  state_->pending += framed(record);
  if (state_->pending.size() < batch_bytes) return;
  // After a failure there is a gap, so the file must never appear.
  std::unique_ptr<State> state = std::move(state_);
  state->file.append(std::exchange(state->pending, {}));
  state_ = std::move(state);
}

void RecordWriter::close() {
  const std::unique_ptr<State> state = std::move(state_);
  if (!state) return;
  state->file.append(state->pending);
  state->file.finish();
  state->temporary.commit();
}

struct RecordReader::State {
  // A plain file can start as a compressed one does, when its first length happens to.
  explicit State(const std::filesystem::path& path) : file(File::open(path)) {
    const auto is_plain = [](std::string_view start) {
      return record_length_in(start).has_value();
    };
    if (file.size() >= record_head_bytes && is_plain(file.read(0, record_head_bytes))) return;
    zipped.emplace(path, is_plain);
  }

  // Up to `count` bytes. They are taken in pieces, so a false length allocates nothing.
  std::string take(std::uint64_t count) {
    constexpr std::uint64_t piece = 1 << 20;
    std::string bytes;
    if (!zipped) bytes = file.read(offset, std::min(count, file.size() - offset));
    for (std::size_t got = 1; zipped && got > 0 && bytes.size() < count;) {
      const std::size_t before = bytes.size();
      bytes.resize(before + std::min(piece, count - before));
      got = zipped->read(&bytes[before], bytes.size() - before);
      bytes.resize(before + got);
    }
    offset += bytes.size();
    return bytes;
  }

  File file;
  std::optional<GzipReader> zipped;
  std::uint64_t offset = 0;
};

RecordReader::RecordReader(const std::filesystem::path& path)
    : state_(std::make_unique<State>(path)) {}

RecordReader::~RecordReader() = default;

std::optional<std::string> RecordReader::next() {
  return reading(state_->file.path(), [&]() -> std::optional<std::string> {
    const std::uint64_t start = state_->offset;
    const auto refuse = [&](std::string_view cause) {
      fail<DataLoss>("the record at byte {} {}", start, cause);
    };
    const std::string head = state_->take(record_head_bytes);
    if (head.empty()) return std::nullopt;
    const std::optional<std::uint64_t> length = record_length_in(head);
    if (!length && start == 0) refuse_other_kinds(state_->file.path(), Reads::records);
    if (head.size() < record_head_bytes) refuse("is cut short");
    if (!length) refuse("has a damaged length");
    std::string record = state_->take(length.value_or(0));
    const std::string checksum = state_->take(sizeof(std::uint32_t));
    if (checksum.size() < sizeof(std::uint32_t)) refuse("is cut short");
    if (!checksums_agree(Cursor(checksum).fixed<std::uint32_t>(), masked_crc32c(record))) {
      refuse("does not match its checksum");
    }
    return record;
  });
}

}  // namespace reel
