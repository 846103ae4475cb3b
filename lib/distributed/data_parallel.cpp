#include <reel/data_parallel.hpp>

#include <algorithm>
#include <map>

#include <reel/control_flow.hpp>
#include <reel/distributed.hpp>
#include <reel/sparse.hpp>

#include "base/launcher.hpp"
#include "base/room.hpp"
#include "data/host_op.hpp"
#include "distributed/collectives.hpp"
#include "ops/all.hpp"
#include "ops/sparse.hpp"
#include "state/variable.hpp"

namespace reel::distributed {

using namespace detail;

namespace {

const void* identity_of(const Variable& variable) { return &state_of(variable); }

// Takes gradients as they come, and sends each bucket as soon as it is full.
class Averaging {
 public:
  Averaging(const std::vector<Variable>& variables, std::int64_t bucket_bytes)
      : variables_(variables), bucket_bytes_(bucket_bytes), means_(variables.size()) {}

  void add(std::size_t index, const Tensor& gradient) {
    const Variable& variable = variables_[index];
    const Shape shape = variable.shape();
    // Their sizes must be waited for, which would hold the backward pass up.
    if (sparse_rows(gradient) || !shape.is_known()) {
      unsized_.emplace_back(index, gradient);
      return;
    }
    const DType wide = computed_as(variable.dtype());
    Bucket& bucket = filling_[wide];
    bucket.members.push_back(index);
    bucket.parts.push_back(reshape(cast(gradient, wide), {shape.size()}));
    bucket.sizes.push_back(shape.size());
    bucket.name += fmt::format("{}{}{}", bucket.name.empty() ? "gradients of " : ", ",
                               key_of(variable), shape);
    bucket.bytes += shape.size() * static_cast<std::int64_t>(item_size(wide));
    if (bucket.bytes >= bucket_bytes_) {
      send(bucket);
    }
  }

  std::vector<Tensor> finish() && {
    for (auto& [dtype, bucket] : filling_) {
      send(bucket);
    }
    // A rank with fewer gradients than the others must not step either.
    const ControlDependencies after({barrier(fmt::format(
        "after {} buckets of gradients, with {} to come", sent_.size(), unsized_.size()))});
    for (const Bucket& bucket : sent_) {
      const std::vector<Tensor> parts =
          split_sizes(finish_all_reduce(bucket.total) / size(), Shape(bucket.sizes));
      for (std::size_t i = 0; i < parts.size(); ++i) {
        const Variable& variable = variables_[bucket.members[i]];
        means_[bucket.members[i]] = cast(reshape(parts[i], variable.shape()), variable.dtype());
      }
    }
    for (const auto& [index, gradient] : unsized_) {
      means_[index] = mean_alone(gradient, "gradient of " + key_of(variables_[index]));
    }
    return std::move(means_);
  }

 private:
  struct Bucket {
    std::vector<std::size_t> members;
    std::vector<Tensor> parts;
    std::vector<std::int64_t> sizes;
    std::string name;
    std::int64_t bytes = 0;
    Tensor total;
  };

  void send(Bucket& bucket) {
    if (!bucket.members.empty()) {
      bucket.total = start_all_reduce(concat(std::exchange(bucket.parts, {})), bucket.name);
      sent_.push_back(std::exchange(bucket, {}));
    }
  }

  static Tensor mean_alone(const Tensor& gradient, const std::string& name) {
    const std::optional<SparseRows> given = sparse_rows(gradient);
    if (!given) {
      return all_reduce(gradient, {Reduce::mean, name});
    }
    const auto [indices, values] = merge_repeats(*given);
    const AllGatherOptions options{.ragged = true, .name = name};
    return sparse_like(gradient,
                       {all_gather(indices, options), all_gather(values / size(), options)});
  }

  const std::vector<Variable>& variables_;
  std::int64_t bucket_bytes_;
  std::vector<Tensor> means_;
  std::map<DType, Bucket> filling_;
  std::vector<Bucket> sent_;
  std::vector<std::pair<std::size_t, Tensor>> unsized_;
};

}  // namespace

Operation broadcast_variables(const std::optional<std::vector<Variable>>& variables) {
  const HiddenFromTapes hidden;
  std::vector<Operation> updates;
  for (const Variable& whole : variables ? *variables : variables_to_save()) {
    for (const Variable& part : size() > 1 ? whole.parts() : std::vector<Variable>()) {
      updates.emplace_back(part.assign(broadcast(part, {.name = key_of(part)})));
    }
  }
  return group(updates, "broadcast_variables");
}

DataParallel::DataParallel(std::shared_ptr<Optimizer> inner, const DataParallelOptions& options)
    : Optimizer("DataParallel"), options_(options) {
  if (options.bucket_bytes < 1 || options.bucket_bytes > 1 << 30) {
    fail("DataParallel: bucket_bytes must be from 1 to 2^30, got {}", options.bucket_bytes);
  }
  if (const Launch launch = this_launch(); launch.kind == Launch::Kind::independent) {
    warn(fmt::format(
        "DataParallel: srun started this task without MPI ({}), so it trains alone; use srun "
        "--mpi=pmix to join the tasks, or set REEL_ALONE=1 if they are meant to be apart",
        launch.evidence));
  }
  wrap(std::move(inner));
}

void DataParallel::build(const std::vector<Variable>& variables) {
  inner().build(variables);
  if (size() == 1 || !options_.broadcasts) {
    return;
  }
  std::vector<Variable> fresh;
  std::set<const void*> added;  // known only once their cohort is there
  const auto add_if_new = [&](const Variable& whole) {
    std::ranges::copy_if(whole.parts(), std::back_inserter(fresh), [&](const Variable& part) {
      return !known_.contains(identity_of(part)) && added.insert(identity_of(part)).second;
    });
  };
  std::ranges::for_each(variables, add_if_new);
  if (fresh.empty()) {
    return;
  }
  // Frozen layers and target networks start at random too.
  const InitScope lifted;
  for (const Variable& other : variables_to_save()) {
    if (is_floating(other.dtype()) && other.shape().is_known()) {
      add_if_new(other);
    }
  }
  make_room(cohorts_);
  cohorts_.push_back(
      {std::move(fresh), make_resource("ranks_aligned", [] { return tensor(false); })});
  known_.merge(added);
}

std::vector<Tensor> DataParallel::run_backward(const BackwardPass& pass,
                                               const GradientOptions& options,
                                               const std::vector<Variable>& variables) {
  if (size() == 1) {
    return pass(options);
  }
  Averaging averaging(variables, options_.bucket_bytes);
  GradientOptions hooked = options;
  hooked.on_gradient = [&](std::size_t index, const Tensor& gradient) {
    averaging.add(index, gradient);
  };
  pass(hooked);
  return std::move(averaging).finish();
}

std::vector<optim::Gradient> DataParallel::take_given(std::vector<optim::Gradient> gradients) {
  if (size() == 1) {
    return gradients;
  }
  const HiddenFromTapes hidden;
  std::vector<Variable> variables(gradients.size());
  std::ranges::transform(gradients, variables.begin(), &optim::Gradient::variable);
  Averaging averaging(variables, options_.bucket_bytes);
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    averaging.add(i, gradients[i].gradient);
  }
  const std::vector<Tensor> means = std::move(averaging).finish();
  for (std::size_t i = 0; i < means.size(); ++i) {
    gradients[i].gradient = means[i];
  }
  return gradients;
}

std::vector<Operation> DataParallel::update(const std::vector<optim::Gradient>& gradients) {
  std::vector<Operation> updates;
  for (const Cohort& cohort : cohorts_) {
    const auto align = [&] {
      broadcast_variables(cohort.members);
      cohort.is_aligned.assign(tensor(true));
    };
    updates.push_back(cond(cohort.is_aligned, [] {}, align));
  }
  updates.push_back(inner().apply_gradients(gradients));
  return updates;
}

}  // namespace reel::distributed
