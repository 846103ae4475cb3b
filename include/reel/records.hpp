#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#pragma GCC visibility push(default)
namespace reel {

// A record file (TFRecord) is a sequence of strings of bytes, each with its length and checksums.

/// Writes a record file, which appears at its path only when it is closed.
class RecordWriter {
 public:
  /// The folder is made if need be.
  explicit RecordWriter(const std::filesystem::path& path);
  RecordWriter(const RecordWriter&) = delete;
  RecordWriter& operator=(const RecordWriter&) = delete;
  /// Closes it, unless an exception is unwinding: then the path stays as it was. Here a failure is
  /// only a warning.
  ~RecordWriter();

  /// Adds a record.
  void write(std::string_view record);

  /// Puts the whole file on the disk, in place of any that was there.
  void close();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Reads a record file, plain or compressed as GZIP or ZLIB, from its start.
class RecordReader {
 public:
  /// A missing file is NotFound.
  explicit RecordReader(const std::filesystem::path& path);
  RecordReader(const RecordReader&) = delete;
  RecordReader& operator=(const RecordReader&) = delete;
  ~RecordReader();

  /// The next record, or nothing at the end. A damaged or unfinished one is DataLoss.
  std::optional<std::string> next();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace reel
#pragma GCC visibility pop
