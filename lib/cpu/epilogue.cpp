#include "cpu/epilogue.hpp"

#include <algorithm>

#include "core/walk.hpp"
#include "cpu/kernels.hpp"

namespace reel::detail::host {
namespace {

// The operand that the chain's first link adds to the result, or 0.
std::size_t first_addend(const ChainAttributes& chain) {
  const ChainAttributes::Link& first = chain.links[0];
  const auto reads_result = [](const ChainAttributes::Link& link) {
    return std::ranges::count(link.operands, 0) != 0;
  };
  if (first.opcode != Opcode::add || !reads_result(first) ||
      std::ranges::count_if(chain.links, reads_result) != 1) {
    return 0;
  }
  return first.operands[0] + first.operands[1];
}

}  // namespace

bool Epilogue::suits(bool is_convolution, const ChainAttributes& chain,
                     std::span<const Array* const> inputs, std::span<const Array* const> outputs) {
  const Array& result = *outputs[0];
  const int64_t columns = result.shape[-1];
  const auto has_columns = [&](const Array* x) { return x->rank() > 0 && x->shape[-1] == columns; };
  // Any other would be copied to the result's size.
  const auto is_matrix = [&](const Array* x) {
    return x->size == 1 || x->size == result.size ||
           x->size == (has_columns(x) ? columns : result.size / columns);
  };
  if (result.dtype != inputs[0]->dtype || !std::ranges::all_of(inputs, is_matrix)) {
    return false;
  }
  const bool is_one_sum = !is_convolution && chain.links.size() == 1 && first_addend(chain) != 0 &&
                          has_columns(inputs[1]);
  // A block of a few columns would leave most of each vector empty, and a separate pass does not.
  constexpr int64_t fewest_columns = 16;
  return is_one_sum ? result.dtype == float32 || result.dtype == float64
                    : result.dtype == float32 && columns >= fewest_columns;
}

Epilogue::Epilogue(const KernelCall& site, ChainAttributes chain, bool takes_addend) {
  const Shape& shape = site.out().shape;
  add_operand(site.out(), shape);
  for (const Array* operand : site.inputs.subspan(2)) {
    add_operand(*operand, shape);
  }
  if (takes_addend && first_addend(chain) != 0) {
    const std::size_t i = first_addend(chain);
    // A float64 sum has no chain to fall back on.
    if (arrays_[i].access != ChainArray::Access::adjacent && site.out().dtype == float64) {
      arrays_[i] = arrays_[0];
      is_copied_[i] = true;
    }
    if (arrays_[i].access == ChainArray::Access::adjacent) {
      leave_first_sum(chain);
    }
  }
  for (std::size_t i = 0; i < site.outputs.size(); ++i) {
    if (i != result_ || !result_is_final_) {
      add_operand(site.out(i), shape);
    }
  }
  if (!chain.links.empty()) {
    chain_ = std::make_unique<const Chain>(chain, arrays_);
  }
}

void Epilogue::add_operand(const Array& operand, const Shape& shape) {
  Dims strides = broadcast_strides(operand, shape);
  const int64_t along = shape[-1] == 1 ? 1 : strides.back();
  strides.pop_back();
  const Shape leading(std::span(shape.begin(), strides.size()));
  const Walk<1> rows(leading, {strides});
  const int64_t down = rows.columns().strides[0];
  const bool is_matrix = rows.rows().extent == 1 && (along == 0 || along == 1);
  using enum ChainArray::Access;
  is_copied_.push_back(!is_matrix);
  arrays_.push_back({!is_matrix || along == 1 ? adjacent
                     : down == 0              ? scalar
                                              : repeated,
                     operand.dtype == boolean, is_matrix ? down : shape[-1]});
}

// The kernel's result then is that of the first link.
void Epilogue::leave_first_sum(ChainAttributes& chain) {
  addend_ = first_addend(chain);
  const auto sum = static_cast<int>(arrays_.size());
  const auto renumber = [&](int& value) {
    value = value == sum ? 0 : value - (value > sum ? 1 : 0);
  };
  chain.links.erase(chain.links.begin());
  if (const auto kept = std::ranges::find(chain.outputs, sum); kept != chain.outputs.end()) {
    result_ = kept - chain.outputs.begin();
    result_is_final_ = true;
    chain.outputs.erase(kept);
  }
  std::ranges::for_each(chain.outputs, renumber);
  for (ChainAttributes::Link& link : chain.links) {
    std::ranges::for_each(link.operands, renumber);
  }
}

Epilogue::Call::Call(const Epilogue& epilogue, const KernelCall& call)
    : epilogue_(epilogue), result_(call.out(epilogue.result_)), starts_{result_.as<char>()} {
  for (const Array* operand : call.inputs.subspan(2)) {
    const bool is_copied = epilogue.is_copied_[starts_.size()];
    if (is_copied) {
      const Array whole =
          view_of(*operand, result_.shape, {broadcast_strides(*operand, result_.shape)});
      copies_.push_back(Temporary(operand->dtype, whole).buffer());
    }
    starts_.push_back(static_cast<char*>(is_copied ? copies_.back()->data : operand->data));
  }
  for (const Array* output : call.outputs) {
    if (output != &result_ || !epilogue.result_is_final_) {
      starts_.push_back(output->as<char>());
    }
  }
}

void Epilogue::Call::run(const void* first, int64_t rows, int64_t columns) const {
  const int64_t position = static_cast<const float*>(first) - result_.as<float>();
  const int64_t row = position / result_.shape[-1];
  const int64_t column = position % result_.shape[-1];
  SmallVector<int64_t, 16> offsets;
  for (const ChainArray& array : epilogue_.arrays_) {
    offsets.push_back(row * array.row_stride +
                      (array.access == ChainArray::Access::adjacent ? column : 0));
  }
  epilogue_.chain_->run(starts_.data(), offsets.data(), rows, columns);
}

void Epilogue::Call::run_on_all() const {
  const int64_t columns = result_.shape[-1];
  const int64_t rows = result_.size / columns;
  parallel_for(ceil_div(rows, batch_vectors),
               grain_for(batch_vectors * columns * epilogue_.chain_->stages()),
               [&](int64_t begin, int64_t end) {
                 const int64_t first = begin * batch_vectors;
                 run(result_.as<float>() + first * columns,
                     std::min(end * batch_vectors, rows) - first, columns);
               });
}

}  // namespace reel::detail::host
