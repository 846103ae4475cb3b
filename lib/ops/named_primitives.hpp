// The primitives that other files name.
#pragma once

#include "core/primitive.hpp"

namespace reel::detail {

extern const Primitive add_op;
extern const Primitive assert_op;
extern const Primitive attention_grad_op;
extern const Primitive attention_op;
extern const Primitive avg_pool_grad_op;
extern const Primitive avg_pool_op;
extern const Primitive batch_norm_grad_op;
extern const Primitive batch_norm_op;
extern const Primitive broadcast_to_op;
extern const Primitive cast_op;
extern const Primitive check_op;
extern const Primitive concat_op;
extern const Primitive contiguous_op;
extern const Primitive conv_filter_grad_op;
extern const Primitive conv_input_grad_op;
extern const Primitive conv_op;
extern const Primitive divide_op;
extern const Primitive erf_op;
extern const Primitive expand_dims_op;
extern const Primitive floor_divide_op;
extern const Primitive gather_op;
extern const Primitive gelu_tanh_op;
extern const Primitive identity_op;
extern const Primitive layer_norm_op;
extern const Primitive matmul_op;
extern const Primitive max_pool_grad_op;
extern const Primitive max_pool_op;
extern const Primitive max_pool_pick_op;
extern const Primitive maximum_op;
extern const Primitive mean_op;
extern const Primitive minimum_op;
extern const Primitive mixed_cross_entropy_op;
extern const Primitive multiply_op;
extern const Primitive negative_op;
extern const Primitive patches_op;
extern const Primitive polygamma_op;
extern const Primitive pow_op;
extern const Primitive prod_op;
extern const Primitive relu_grad_op;
extern const Primitive relu_op;
extern const Primitive reshape_op;
extern const Primitive rms_norm_op;
extern const Primitive rotary_op;
extern const Primitive rsqrt_op;
extern const Primitive scatter_add_op;
extern const Primitive scatter_max_op;
extern const Primitive scatter_min_op;
extern const Primitive scatter_replace_op;
extern const Primitive select_op;
extern const Primitive shape_op;
extern const Primitive sigmoid_grad_op;
extern const Primitive slice_op;
extern const Primitive slice_update_op;
extern const Primitive softmax_op;
extern const Primitive sparse_cross_entropy_op;
extern const Primitive split_op;
extern const Primitive sqrt_grad_op;
extern const Primitive sqrt_op;
extern const Primitive square_op;
extern const Primitive squeeze_op;
extern const Primitive subtract_op;
extern const Primitive sum_op;
extern const Primitive sum_to_op;
extern const Primitive suppress_op;
extern const Primitive tanh_grad_op;
extern const Primitive tanh_op;
extern const Primitive transfer_op;
extern const Primitive transpose_op;
extern const Primitive with_default_op;

}  // namespace reel::detail
