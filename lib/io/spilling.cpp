#include "io/spilling.hpp"

#include <sys/mman.h>
#include <sys/resource.h>

#include "base/plugin.hpp"
#include "io/file.hpp"
#include "io/pages.hpp"
#include "io/tensor_value.hpp"

namespace reel::detail {
namespace {

// Other programs need the disk too, and a write past the process's limit would end it.
bool has_room(const std::filesystem::path& folder, std::size_t bytes) {
  constexpr std::uint64_t spared = std::uint64_t{4} << 30;
  rlimit limit{};
  return std::filesystem::space(folder).available > bytes + spared &&
         getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes <= limit.rlim_cur;
}

class Spillable final : public Pages {
 public:
  explicit Spillable(std::size_t size) : size_(size), start_(fresh_pages(size)) {
    if (start_ == nullptr) fail<ResourceExhausted>("there is no memory for its {} bytes", size);
  }
  ~Spillable() override { munmap(start_, size_); }

  void* start() const { return start_; }

  void rest(const void* /*data*/, std::size_t /*bytes*/) const noexcept override {
    if (!has_tried_.exchange(true)) is_spilled_ = spill();
    if (is_spilled_) madvise(start_, size_, MADV_DONTNEED);
  }

 private:
  bool spill() const noexcept try {
    // On many systems /tmp is memory itself.
    const std::filesystem::path folder = from_environment("TMPDIR").value_or("/var/tmp");
    if (!has_room(folder, size_)) return false;
    File file = File::create_nameless(folder);
    file.reserve(0, size_);
    file.append({static_cast<const char*>(start_), size_});
    void* copy = file.map(size_);
    return copy != nullptr && replace_pages(start_, copy, size_);
  } catch (const std::exception&) {
    return false;
  }

  std::size_t size_;
  void* start_;
  mutable std::atomic<bool> has_tried_ = false;
  mutable std::atomic<bool> is_spilled_ = false;
};

}  // namespace

Tensor spillable_tensor(const Spec& spec, FunctionRef<void(void*)> fill) {
  auto pages = std::make_shared<Spillable>(stored_bytes(spec));
  void* data = pages->start();
  fill(data);
  return tensor_on(std::move(pages), data, spec);
}

}  // namespace reel::detail
