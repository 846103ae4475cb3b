// Protobuf's text format. Its way of reporting errors changed in version 22.
#pragma once

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/stubs/common.h>
#include <google/protobuf/text_format.h>

#include <filesystem>
#include <string>

#include "core/fail.hpp"
#include "io/file.hpp"

namespace reel::detail {

// Throws DataLoss with the line. Left alone, protobuf would write to standard error.
inline void parse_text_file(const std::filesystem::path& path, google::protobuf::Message& message) {
  struct FirstError : google::protobuf::io::ErrorCollector {
#if GOOGLE_PROTOBUF_VERSION >= 4022000
    void RecordError(int line, int /*column*/, absl::string_view reason) override {
#else
    void AddError(int line, int /*column*/, const std::string& reason) override {
#endif
      if (text.empty()) text = fmt::format("line {}: {}", line + 1, std::string(reason));
    }
    std::string text;
  } error;
  google::protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  if (!parser.ParseFromString(read_text(path), &message)) {
    fail<DataLoss>("cannot read {}, {}", path.string(), error.text);
  }
}

}  // namespace reel::detail
