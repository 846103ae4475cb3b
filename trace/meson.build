page_template = custom_target(input: 'view/page.html', output: 'page_template.hpp', capture: true,
  command: [find_program('awk'), '-f', files('view/embed.awk'), '@INPUT@'])

trace_parts = {
  'trace': files(
    'graph/copying.cpp', 'graph/dropping.cpp', 'graph/fetches.cpp', 'graph/foreign.cpp',
    'graph/gradient_override.cpp', 'graph/graph.cpp', 'graph/graph_state.cpp',
    'graph/known_sizes.cpp', 'graph/operation.cpp', 'graph/order.cpp', 'graph/subgraph.cpp',
    'graph/transcriber.cpp', 'plan/absorb_casts.cpp', 'plan/arena.cpp', 'plan/expand.cpp',
    'plan/expose_column_sums.cpp', 'plan/find_stretches.cpp', 'plan/flow_runner.cpp',
    'plan/fold_scales.cpp', 'plan/fuse_elementwise.cpp', 'plan/fuse_epilogues.cpp',
    'plan/fuse_products.cpp', 'plan/guesser.cpp', 'plan/hoist_host_steps.cpp',
    'plan/locked_variables.cpp', 'plan/lower.cpp', 'plan/mask_before_unpooling.cpp',
    'plan/merge_duplicates.cpp', 'plan/pack_attention_gradients.cpp', 'plan/place_on_devices.cpp',
    'plan/plan.cpp', 'plan/program.cpp', 'plan/read_after_updates.cpp', 'plan/recompute_masks.cpp',
    'plan/remove_unused.cpp', 'plan/scale_cross_entropy.cpp', 'plan/schedule.cpp',
    'plan/share_transposes.cpp', 'session/coordinator.cpp', 'session/freeze.cpp',
    'session/object_restore.cpp', 'session/object_saver.cpp', 'session/optimizer_keys.cpp',
    'session/pending_values.cpp',
    'session/restore_op.cpp', 'session/restoring.cpp', 'session/saver.cpp', 'session/session.cpp',
    'session/session_state.cpp', 'session/trace.cpp', 'session/tracer.cpp',
    'session/snapshot.cpp',
    'session/warm_start.cpp',
  ),
  'view': files(
    'view/graphviz.cpp', 'view/listing.cpp', 'view/outline.cpp', 'view/page.cpp',
    'view/picture.cpp', 'view/profile.cpp', 'view/text.cpp', 'view/work.cpp',
  ) + [page_template],
  'import': files(
    'tensorflow/assets.cpp', 'tensorflow/attrs.cpp', 'tensorflow/graph_file.cpp',
    'tensorflow/graph_parser.cpp', 'tensorflow/import/choices_and_loops.cpp',
    'tensorflow/import/dataflow.cpp', 'tensorflow/import/fallbacks.cpp',
    'tensorflow/import/file_saver.cpp', 'tensorflow/import/functions.cpp',
    'tensorflow/import/gradients.cpp', 'tensorflow/import/import_state.cpp',
    'tensorflow/import/importer.cpp', 'tensorflow/import/printing.cpp',
    'tensorflow/import/regions.cpp', 'tensorflow/import/rule.cpp', 'tensorflow/import/schedule.cpp',
    'tensorflow/import/translator.cpp', 'tensorflow/import/update_ops.cpp', 'tensorflow/late.cpp',
    'tensorflow/model.cpp', 'tensorflow/signatures.cpp', 'tensorflow/tracer_model.cpp',
  ),
  'import-rules': files(
    'tensorflow/import/rules/arithmetic.cpp', 'tensorflow/import/rules/arrays.cpp',
    'tensorflow/import/rules/images.cpp', 'tensorflow/import/rules/indexing.cpp',
    'tensorflow/import/rules/lists.cpp', 'tensorflow/import/rules/matrices.cpp',
    'tensorflow/import/rules/networks.cpp', 'tensorflow/import/rules/optimizers.cpp',
    'tensorflow/import/rules/random.cpp', 'tensorflow/import/rules/reductions.cpp',
    'tensorflow/import/rules/updates.cpp', 'tensorflow/import/rules/utilities.cpp',
  ),
  'export': files(
    'tensorflow/export/array_exports.cpp', 'tensorflow/export/builder.cpp',
    'tensorflow/export/exporter.cpp', 'tensorflow/export/flow_export.cpp',
    'tensorflow/export/function_export.cpp', 'tensorflow/export/gradient_export.cpp',
    'tensorflow/export/graph_export.cpp', 'tensorflow/export/list_exports.cpp',
    'tensorflow/export/list_types.cpp', 'tensorflow/export/math_exports.cpp',
    'tensorflow/export/run_order.cpp', 'tensorflow/export/state_exports.cpp',
    'tensorflow/export/window_exports.cpp',
  ),
}

cli_sources = files('cli/main.cpp', 'cli/commands.cpp', 'cli/inputs.cpp', 'cli/inspect.cpp',
  'cli/run.cpp', 'cli/convert.cpp')
prompt_sources = files('cli/prompt/console.cpp', 'cli/prompt/interpreter.cpp', 'cli/prompt/main.cpp', 'cli/prompt/statements.cpp')
