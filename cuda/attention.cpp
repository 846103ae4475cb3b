// Which kernels run attention. 16-bit floats go to cuDNN or to reel's flash kernels where those
// take them, and all else is products and a softmax on a piece of the scores at a time.
#include "attention.hpp"

#include <algorithm>
#include <deque>

#include "gpu.hpp"
#include "kernels.hpp"

namespace reel::detail::gpu {
namespace {

// The flash kernels hold a row in one warp.
bool suits_flash(const AttentionArrays& all) {
  constexpr std::int64_t deepest = 256;
  return is_half_type(all.query.dtype) && !all.bias && all.random_key == nullptr &&
         (all.length == nullptr || !all.mask) && all.query.rank() == (all.how.group > 1 ? 5 : 4) &&
         std::max(all.query.shape[-1], all.value.shape[-1]) <= deepest;
}

// A call of four axes, and the copies that it needs.
class FlashCall : public AttentionCall {
 public:
  explicit FlashCall(const AttentionArrays& all) : sums_(*all.log_sums) {
    how = {all.scale, all.how.causal && all.length == nullptr};
    query = by_head(all.query);
    key = by_head(all.key);
    value = by_head(all.value);
    y = by_head(all.y);
    log_sums = sums_;
    log_sums.lay_out({query.shape[0], query.shape[1], all.queries, 1});
    if (all.mask) {
      mask = by_head(*all.mask);
    } else if (all.length != nullptr) {
      const Array& seen =
          copies_.emplace_back(boolean, Shape{all.how.causal ? all.queries : 1, all.keys});
      mask_from_length(all, seen);
      const Shape scores{query.shape[0], query.shape[1], all.queries, all.keys};
      mask = view_of(seen, scores, {broadcast_strides(seen, scores)});
    }
    if (all.d_query.data != nullptr) {
      dy = by_head(all.dy);
      d_query = by_head(all.d_query);
      d_key = by_head(all.d_key);
      d_value = by_head(all.d_value);
    }
  }

 private:
  // Joins the two axes of grouped heads. Only keys and values, which are repeated, need a copy.
  Array by_head(const Array& x) {
    if (x.rank() == 4) {
      return x;
    }
    if (x.strides[1] != x.shape[2] * x.strides[2]) {
      copy_within(x, copies_.emplace_back(x.dtype, x.shape));
      return by_head(copies_.back());
    }
    return view_of(x, {x.shape[0], x.shape[1] * x.shape[2], x.shape[3], x.shape[4]},
                   {{x.strides[0], x.strides[2], x.strides[3], x.strides[4]}});
  }

  Dense sums_;
  std::deque<Temporary> copies_;
};

// cuDNN compiles a kernel for each shape, and works on tiles of 64 queries and keys or more.
bool suits_cudnn(const AttentionCall& call, std::int64_t fewest_queries) {
  constexpr std::int64_t fewest_scores = 1 << 15;
  return call.query.shape[2] >= fewest_queries && call.key.shape[2] > 1 &&
         call.scores() >= fewest_scores;
}

void flash_attention(const AttentionCall& call) {
  // Fewer are being decoded, and then the keys are likely to be one more at each call.
  constexpr std::int64_t fewest_queries = 9;
  if (!suits_cudnn(call, fewest_queries) || !attend_by_cudnn(call)) {
    attend_by_rows(call);
  }
}

void flash_attention_gradients(const AttentionCall& call) {
  if (!suits_cudnn(call, 2) || !attention_gradients_by_cudnn(call)) {
    return attention_gradients_by_rows(call);
  }
  mend_attention_gradients(call);
}

// Runs `kernel` on float32 copies of the 16-bit floats.
void run_widened(const KernelCall& call, FunctionRef<void(const KernelCall&)> kernel) {
  std::deque<Temporary> copies;
  const auto widened = [&](std::span<const Array* const> arrays) {
    SmallVector<const Array*, 12> wide;
    for (const Array* x : arrays) {
      wide.push_back(is_half_type(x->dtype) ? &copies.emplace_back(float32, x->shape) : x);
    }
    return wide;
  };
  const auto inputs = widened(call.inputs);
  const auto outputs = widened(call.outputs);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] != call.inputs[i]) copy_within(call.in(i), *inputs[i]);
  }
  kernel({inputs, outputs, call.attributes, call.context, call.prepared});
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i] != call.outputs[i]) copy_within(*outputs[i], call.out(i));
  }
}

template <bool is_gradient>
void run_attention(const KernelCall& call) {
  const AttentionArrays all(call, is_gradient);
  if (all.is_empty()) {
    for (const Array* output : call.outputs) clear(*output);
  } else if (suits_flash(all)) {
    (is_gradient ? flash_attention_gradients : flash_attention)(FlashCall(all));
  } else {
    run_widened(call, [](const KernelCall& wide) {
      (is_gradient ? attention_gradients_in_pieces
                   : attend_in_pieces)(AttentionArrays(wide, is_gradient));
    });
  }
}

void packed_attention_grad(const KernelCall& call) {
  const Array& whole = call.out();
  const Array& query = call.in(0);
  const Shape shape{query.shape[0], query.shape[2], query.shape[1], query.shape[3]};
  const auto part = [&](std::int64_t number) {
    return view_of(
        whole, shape,
        {{whole.strides[0], whole.strides[1], shape[3], 1}, number * shape[2] * shape[3]});
  };
  const std::array parts{part(0), part(1), part(2)};
  const std::array outputs{parts.data(), &parts[1], &parts[2]};
  run_attention<true>({call.inputs, outputs, call.attributes, call.context, call.prepared});
}

constexpr Kernel attention_table[] = {
    {Opcode::attention, run_attention<false>},
    {Opcode::attention_grad, run_attention<true>},
    {Opcode::packed_attention_grad, packed_attention_grad},
};

}  // namespace

std::span<const Kernel> attention_kernels() { return attention_table; }

}  // namespace reel::detail::gpu
