// The calls that lead from watched tensors onwards, and the one backward walk over them. A tape
// fills it as ops run; a graph fills it from its nodes.
#pragma once

#include <span>
#include <vector>

#include <reel/tape.hpp>

#include "base/function_ref.hpp"
#include "base/id_table.hpp"
#include "core/recorder.hpp"

namespace reel::detail {

class History final : public Observer {
 public:
  explicit History(const TapeOptions& options) : options_(options) {}

  void watch(const Tensor& source);
  void observe(const Call& call, std::span<const Tensor> outputs) override;
  bool follows(const Tensor& tensor) const override {
    return table_.find(body(tensor).id) != IdTable::absent;
  }

  // The gradient for each source, or an undefined tensor, given the gradient at each target. A
  // target whose gradient is undefined is ignored.
  std::vector<Tensor> backward(std::span<const Tensor> targets, std::span<const Tensor> upstream,
                               std::span<const Tensor> sources,
                               const GradientOptions& options = {});

  // The same for the public functions, which check their arguments and apply `options`.
  std::vector<Tensor> gradients(std::span<const Tensor> targets, const Sources& sources,
                                const GradientOptions& options);

  // For a gradient rule: runs `function` on copies of the inputs under a tape of its own, and
  // passes the upstream gradients back through it.
  static void differentiate(Backward& b, FunctionRef<Tensors(Inputs)> function);

  const std::vector<Tensor>& watched_handles() const { return handles_; }

 private:
  // A call. Its inputs and then its outputs are in `saved_` and `numbers_` from `first` on.
  struct Entry {
    const Primitive* primitive;
    KeptAttributes attributes;
    std::size_t first;
    std::uint32_t inputs;
    std::uint32_t outputs;
  };

  // What the walk knows of a tensor.
  struct Stream {
    void add(Tensor part);
    // The sum of the parts so far, which is sparse if they all are.
    Tensor& total();

    Tensor gradient;
    std::vector<Tensor> sparse_parts;  // joined once, since joining each in turn is quadratic
    bool leads_to_source = false;
    bool is_source = false;
    bool is_constant = false;  // its gradient goes no further back
  };

  void save(const Tensor& tensor, int number, bool value_needed);
  std::vector<Stream> streams_from(std::span<const Tensor> sources) const;
  void step_back(std::size_t index, std::vector<Stream>& streams);
  // For each source, the first entry that uses it, with the source's index; the latest comes last.
  std::vector<std::pair<std::size_t, std::size_t>> first_uses(
      std::span<const Tensor> sources) const;

  TapeOptions options_;
  bool spent_ = false;
  IdTable table_;
  std::vector<Entry> entries_;
  std::vector<Tensor> saved_;
  std::vector<int> numbers_;
  std::vector<Tensor> handles_;
};

}  // namespace reel::detail
