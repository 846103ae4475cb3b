// A file, or a set of files, of named tensors.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "core/body.hpp"

namespace reel::detail {

using NamedTensors = std::map<std::string, Tensor>;

class TensorSource {
 public:
  // As the file says, which may be a type that reel lacks.
  struct Listed {
    int type_code;
    Shape shape;
  };

  explicit TensorSource(std::filesystem::path path) : path_(std::move(path)) {}
  TensorSource(const TensorSource&) = delete;
  TensorSource& operator=(const TensorSource&) = delete;
  virtual ~TensorSource() = default;

  const std::filesystem::path& path() const { return path_; }
  const std::map<std::string, Listed, std::less<>>& contents() const { return contents_; }

  // The key must be among the contents, with a type that reel has.
  virtual Tensor read(const std::string& key, const Spec& spec) const = 0;

  // Checks the stored value without keeping it, if `fill` can then read it into memory that exists.
  virtual bool verify(const std::string& /*key*/) const { return false; }
  virtual void fill(const std::string& /*key*/, const Array& /*into*/) const {}

 protected:
  std::map<std::string, Listed, std::less<>> contents_;

 private:
  std::filesystem::path path_;
};

std::shared_ptr<const TensorSource> open_bundle(const std::filesystem::path& prefix);
std::shared_ptr<const TensorSource> open_legacy(const std::filesystem::path& path,
                                                const std::vector<std::filesystem::path>& shards);
std::shared_ptr<const TensorSource> open_npy(const std::filesystem::path& path);
std::shared_ptr<const TensorSource> open_npz(const std::filesystem::path& path);
std::shared_ptr<const TensorSource> open_safetensors(const std::filesystem::path& path);

// Throws for names and tensors that no file could hold.
void require_storable(const NamedTensors& tensors);

// Each makes a new file and syncs it. The tensors are of types that the format has.
void write_npy(const std::filesystem::path& path, const Tensor& x);
void write_npz(const std::filesystem::path& path, const NamedTensors& tensors);
void write_safetensors(const std::filesystem::path& path, const NamedTensors& tensors);

}  // namespace reel::detail
