// Telling well-known kinds of file apart, so that a sound one is never called damaged.
#pragma once

#include <cstdint>
#include <filesystem>

namespace reel::detail {

// What a reader of reel's takes.
enum class Reads : std::uint8_t { anything, tensors, graphs, records, idx };

// Throws an error that names the kind, if `path` is a file of a known kind that the reader does not
// take: Unimplemented if no reader of reel's does, else InvalidArgument. What a failed download
// leaves, such as a Git LFS pointer, is DataLoss. It reads little of the file.
void refuse_other_kinds(const std::filesystem::path& path, Reads reader);

class File;

// Whether it starts as an ONNX model does.
bool is_onnx(std::string_view contents);
bool is_onnx(const File& file);

// Throws if the ending of `path` promises a well-known format that reel does not write.
void refuse_other_endings(const std::filesystem::path& path);

}  // namespace reel::detail
