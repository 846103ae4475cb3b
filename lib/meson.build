subdir('cpu/simd')
subdir('io/schema')

lib_parts = {
  'core': files(
    'core/accelerator.cpp', 'core/allocator.cpp', 'core/apply.cpp', 'core/array.cpp',
    'core/backend.cpp', 'core/benchmark.cpp', 'core/body.cpp', 'core/debugger.cpp',
    'core/dtype.cpp', 'base/control_groups.cpp', 'base/fork.cpp',
    'base/launcher.cpp', 'core/list.cpp', 'core/nan_check.cpp',
    'core/op_attributes.cpp', 'core/placement.cpp', 'base/plugin.cpp', 'core/print.cpp',
    'core/shape.cpp', 'core/slot.cpp', 'core/strings.cpp', 'core/tensor.cpp',
    'core/update_guard.cpp', 'core/weight_cache.cpp', 'core/version.cpp', 'core/warning.cpp',
  ),
  'ops': files(
    'ops/activation.cpp', 'ops/assertions.cpp', 'ops/attention.cpp', 'ops/bitwise.cpp',
    'ops/blocks.cpp', 'ops/borrow.cpp', 'ops/checks.cpp', 'ops/convolution.cpp', 'ops/counting.cpp',
    'ops/creation.cpp', 'ops/cross_entropy.cpp', 'ops/custom.cpp', 'ops/draws.cpp',
    'ops/einsum.cpp', 'ops/factorizations.cpp', 'ops/gathering.cpp', 'ops/images.cpp',
    'ops/joining.cpp', 'ops/linalg.cpp', 'ops/list_batches.cpp', 'ops/lists.cpp', 'ops/logic.cpp',
    'ops/math.cpp', 'ops/matrices.cpp', 'ops/normalization.cpp', 'ops/rotary.cpp',
    'ops/operands.cpp',
    'ops/pooling.cpp', 'ops/powers.cpp', 'ops/precision.cpp', 'ops/reduction.cpp',
    'ops/interpolation.cpp', 'ops/resampling.cpp', 'ops/rules.cpp', 'ops/scan.cpp', 'ops/segments.cpp', 'ops/selection.cpp',
    'ops/shaping.cpp', 'ops/sizes.cpp', 'ops/slicing.cpp', 'ops/solvers.cpp', 'ops/sorting.cpp',
    'ops/sparse.cpp', 'ops/special.cpp', 'ops/state.cpp', 'ops/statistics.cpp', 'ops/steps.cpp',
    'ops/transaction.cpp', 'ops/transfer.cpp', 'ops/window.cpp',
  ),
  'cpu': files(
    'cpu/backend.cpp', 'cpu/boxes.cpp', 'cpu/chain.cpp', 'cpu/epilogue.cpp', 'cpu/copy.cpp', 'cpu/elementwise.cpp',
    'cpu/gathering.cpp', 'cpu/instruction_set.cpp', 'cpu/integer_loops.cpp', 'cpu/kernels.cpp',
    'cpu/random.cpp', 'cpu/reduction.cpp', 'cpu/scan.cpp', 'cpu/sorting.cpp',
    'cpu/thread_count.cpp',
  ),
  'cpu-networks': files(
    'cpu/attention.cpp', 'cpu/convolution.cpp', 'cpu/direct_convolution.cpp', 'cpu/layer_norm.cpp',
    'cpu/algorithms.cpp', 'cpu/group_norm.cpp', 'cpu/rotary.cpp',
    'cpu/matmul.cpp', 'cpu/normalization.cpp', 'cpu/onednn.cpp', 'cpu/optimizers.cpp',
    'cpu/parallel.cpp', 'cpu/pooling.cpp', 'cpu/product.cpp', 'cpu/softmax.cpp',
    'cpu/window_grid.cpp', 'cpu/winograd.cpp',
  ),
  'factorizations': files('cpu/factorizations.cpp'),
  'state': files(
    'autodiff/differentiation.cpp', 'autodiff/flow_gradient.cpp', 'autodiff/flow_nodes.cpp',
    'autodiff/history.cpp', 'autodiff/recompute.cpp', 'autodiff/tape.cpp', 'state/collection.cpp',
    'state/attention.cpp', 'state/control_flow.cpp', 'state/device_name.cpp', 'state/device_scope.cpp',
    'state/generator.cpp', 'state/get_variable.cpp', 'state/init.cpp', 'state/make_variable.cpp',
    'state/names.cpp', 'state/partitioned.cpp', 'state/random.cpp', 'state/repeats.cpp',
    'state/scope.cpp', 'state/store.cpp', 'state/stored_results.cpp', 'state/tensor_array.cpp',
    'state/trackable.cpp', 'state/unnamed.cpp', 'state/value_scope.cpp', 'state/variable.cpp',
    'state/variable_scope.cpp',
  ),
  'training': files(
    'data/dataset.cpp', 'data/host_op.cpp', 'data/iterator.cpp', 'data/monitor.cpp',
    'data/pass.cpp', 'data/prefetch.cpp', 'data/queue.cpp', 'data/stream.cpp',
    'metrics/metrics.cpp', 'nn/attention_layers.cpp', 'nn/batch_norm.cpp', 'nn/cells.cpp',
    'nn/key_value_cache.cpp',
    'nn/item_norms.cpp', 'nn/layer.cpp', 'nn/layers.cpp', 'nn/losses.cpp', 'nn/option_scope.cpp',
    'nn/pruning.cpp', 'nn/recurrent.cpp', 'nn/slim.cpp', 'optim/accumulated.cpp', 'optim/adam.cpp',
    'optim/formulas.cpp', 'optim/loss_scaled.cpp', 'optim/moving_average.cpp',
    'optim/optimizer.cpp', 'optim/schedules.cpp', 'optim/sgd.cpp', 'optim/slots.cpp',
    'prob/bijectors.cpp', 'prob/continuous.cpp', 'prob/discrete.cpp', 'prob/flows.cpp',
    'prob/gamma.cpp', 'prob/stochastic.cpp',
  ),
  'distributed': files(
    'distributed/collectives.cpp', 'distributed/data_parallel.cpp',
    'distributed/exchange_queue.cpp', 'distributed/first_rank.cpp', 'distributed/towers.cpp',
    'distributed/transport.cpp', 'distributed/world.cpp',
  ),
  'io': files(
    'data/idx.cpp', 'data/progress_bar.cpp', 'io/boxes.cpp', 'io/bundle.cpp', 'io/checkpoint.cpp',
    'io/checkpoint_names.cpp', 'io/crc32c.cpp', 'io/encoding.cpp', 'io/file.cpp',
    'io/file_kind.cpp', 'io/float8.cpp', 'io/folder_lock.cpp', 'io/gzip.cpp',
    'io/legacy_checkpoint.cpp', 'io/npy.cpp', 'io/npz.cpp', 'io/png.cpp', 'io/records.cpp',
    'io/mapping.cpp', 'io/pages.cpp', 'io/spilling.cpp',
    'io/safetensors.cpp', 'io/sharded_safetensors.cpp', 'io/staging.cpp', 'io/summary.cpp',
    'io/summary_ops.cpp', 'io/table.cpp', 'io/temporary.cpp', 'io/tensor_files.cpp',
    'io/tensor_paths.cpp', 'io/tensor_value.cpp',
  ),
  'schemas': schemas,
}

stateless_core = files('core/array.cpp', 'core/dtype.cpp', 'core/op_attributes.cpp', 'base/plugin.cpp', 'core/shape.cpp')

users_of_schemas = ['io', 'schemas', 'trace', 'import', 'import-rules', 'export', 'onnx', 'onnx-rules', 'onnx-fused',
  'onnx-export']

part_arguments = {
  'core': '-DREEL_VERSION="@0@"'.format(meson.project_version()),
  # Integer kernels wrap on overflow.
  'cpu': '-fwrapv',
  # GCC takes the files of a part for headers when it checks linkage.
  'cpu-networks': ['-fwrapv', cpp.get_supported_arguments('-Wno-subobject-linkage')],
  # Eigen gets a namespace of its own, so that a static link cannot mix it with a user's version.
  'factorizations': ['-O2', '-DEigen=ReelEigen', '-DEIGEN_DONT_PARALLELIZE', '-DEIGEN_NO_DEBUG'],
  # These only call ops, where the time goes.
  'training': '-O1',
  'distributed': '-O1',
  # These run once for a file, and build in half the time with less optimization.
  'io': '-O1',
  'view': '-O1',
  'schemas': '-O1',
  'import': '-O1',
  'import-rules': '-O1',
  'onnx-export': '-O1',
  'export': '-O1',
  'onnx': '-O1',
  'onnx-rules': '-O1',
  'onnx-fused': '-O1',
}
