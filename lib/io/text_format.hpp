// Protobuf's text format. Its way of reporting errors changed in version 22.
#pragma once

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/stubs/common.h>
#include <google/protobuf/text_format.h>

#include <filesystem>
#include <string>

#include "base/fail.hpp"
#include "io/limits.hpp"

namespace reel::detail {

struct TextOptions {
  // An unknown field is skipped if the full name of its message holds this, and else refused.
  std::string_view skips_within{};
  const google::protobuf::TextFormat::Finder* finder = nullptr;  // for the messages in an Any
};

// Throws DataLoss with the line. Left alone, protobuf would write to standard error.
inline void parse_text(const std::string& text, google::protobuf::Message& message,
                       const TextOptions& options = {}) {
  struct FirstError : google::protobuf::io::ErrorCollector {
#if GOOGLE_PROTOBUF_VERSION >= 4022000
    void RecordError(int line, int /*column*/, absl::string_view reason) override {
      note(line, std::string(reason), false);
    }
    void RecordWarning(int line, int /*column*/, absl::string_view reason) override {
      note(line, std::string(reason), true);
    }
#else
    void AddError(int line, int /*column*/, const std::string& reason) override {
      note(line, reason, false);
    }
    void AddWarning(int line, int /*column*/, const std::string& reason) override {
      note(line, reason, true);
    }
#endif
    void note(int line, const std::string& reason, bool was_skipped) {
      if (was_skipped && reason.find(skips_within) != std::string::npos) return;
      if (first.empty()) first = fmt::format("line {}: {}", line + 1, reason);
    }
    std::string_view skips_within;
    std::string first;
  } error;
  error.skips_within = options.skips_within;
  google::protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  parser.AllowUnknownField(true);
  parser.SetRecursionLimit(most_nesting);
  parser.SetFinder(options.finder);
  if (!parser.ParseFromString(text, &message) || !error.first.empty()) {
    fail<DataLoss>("{}", error.first);
  }
}

inline std::string text_of(const google::protobuf::Message& message) {
  google::protobuf::TextFormat::Printer printer;
  printer.SetHideUnknownFields(true);
  std::string text;
  if (!printer.PrintToString(message, &text)) {
    fail<ResourceExhausted>("the text is too long to write");
  }
  return text;
}

inline std::string serialized_message(const google::protobuf::Message& message) {
  if (message.ByteSizeLong() > most_message_bytes) {
    fail<ResourceExhausted>(
        "the graph takes {} bytes, past protobuf's limit of 2 GB; keep its large values in "
        "variables and a checkpoint",
        message.ByteSizeLong());
  }
  return message.SerializeAsString();
}

}  // namespace reel::detail
