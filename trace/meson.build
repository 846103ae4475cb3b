page_template = custom_target(input: 'tools/view/page.html', output: 'page_template.hpp', capture: true,
  command: [find_program('awk'), '-f', files('tools/view/embed.awk'), '@INPUT@'])

trace_parts = {
  'trace': files(
    'graph/copying.cpp', 'graph/dropping.cpp', 'graph/fetches.cpp', 'graph/foreign.cpp',
    'graph/gradient_override.cpp', 'graph/graph.cpp', 'graph/graph_state.cpp',
    'graph/known_sizes.cpp', 'graph/late.cpp', 'graph/operation.cpp', 'graph/order.cpp', 'graph/subgraph.cpp',
    'graph/transcriber.cpp',
    'session/coordinator.cpp', 'session/freeze.cpp', 'session/object_restore.cpp',
    'session/object_saver.cpp', 'session/optimizer_keys.cpp', 'session/pending_values.cpp',
    'session/restore_op.cpp', 'session/restoring.cpp', 'session/saver.cpp', 'session/session.cpp',
    'session/session_state.cpp', 'session/share_constants.cpp', 'session/snapshot.cpp',
    'session/trace.cpp', 'session/tracer.cpp', 'session/warm_start.cpp',
  ),
  'plan': files(
    'plan/arena.cpp', 'plan/compile.cpp', 'plan/executor.cpp', 'plan/find_segments.cpp',
    'plan/flow_runner.cpp', 'plan/guesser.cpp', 'plan/hoist_host_steps.cpp',
    'plan/locked_variables.cpp', 'plan/lower.cpp', 'plan/placer.cpp', 'plan/plan.cpp',
    'plan/program.cpp', 'plan/schedule.cpp', 'plan/weights.cpp',
    'rewrite/activations.cpp', 'rewrite/attention.cpp', 'rewrite/column_sums.cpp',
    'rewrite/decompositions.cpp', 'rewrite/epilogues.cpp', 'rewrite/fuse_elementwise.cpp',
    'rewrite/gradients.cpp', 'rewrite/merge_duplicates.cpp', 'rewrite/norms.cpp',
    'rewrite/pattern.cpp', 'rewrite/products.cpp', 'rewrite/remove_unused.cpp',
    'rewrite/rewriter.cpp', 'rewrite/rules.cpp', 'rewrite/transposes.cpp', 'rewrite/updates.cpp',
  ),
  'view': files(
    'tools/view/graphviz.cpp', 'tools/view/listing.cpp', 'tools/view/outline.cpp', 'tools/view/page.cpp',
    'tools/view/picture.cpp', 'tools/view/profile.cpp', 'tools/view/text.cpp', 'tools/view/work.cpp',
  ) + [page_template],
  'import': files(
    'formats/choices_and_loops.cpp', 'formats/importing.cpp', 'formats/value.cpp',
    'formats/tensorflow/assets.cpp', 'formats/tensorflow/attrs.cpp', 'formats/tensorflow/graph_file.cpp',
    'formats/tensorflow/graph_parser.cpp',
    'formats/tensorflow/import/dataflow.cpp', 'formats/tensorflow/import/fallbacks.cpp',
    'formats/tensorflow/import/file_saver.cpp', 'formats/tensorflow/import/functions.cpp',
    'formats/tensorflow/import/gradients.cpp', 'formats/tensorflow/import/import_state.cpp',
    'formats/tensorflow/import/importer.cpp', 'formats/tensorflow/import/printing.cpp',
    'formats/tensorflow/import/regions.cpp', 'formats/tensorflow/import/rule.cpp', 'formats/tensorflow/import/schedule.cpp',
    'formats/tensorflow/import/translator.cpp', 'formats/tensorflow/import/update_ops.cpp',
    'formats/tensorflow/model.cpp', 'formats/tensorflow/signatures.cpp', 'formats/tensorflow/tracer_model.cpp',
  ),
  'import-rules': files(
    'formats/tensorflow/import/rules/arithmetic.cpp', 'formats/tensorflow/import/rules/arrays.cpp',
    'formats/tensorflow/import/rules/images.cpp', 'formats/tensorflow/import/rules/indexing.cpp',
    'formats/tensorflow/import/rules/lists.cpp', 'formats/tensorflow/import/rules/matrices.cpp',
    'formats/tensorflow/import/rules/networks.cpp', 'formats/tensorflow/import/rules/optimizers.cpp',
    'formats/tensorflow/import/rules/random.cpp', 'formats/tensorflow/import/rules/reductions.cpp',
    'formats/tensorflow/import/rules/updates.cpp', 'formats/tensorflow/import/rules/utilities.cpp',
  ),
  'onnx': files('formats/onnx/types.cpp'),
  'export': files(
    'formats/tensorflow/export/array_exports.cpp', 'formats/tensorflow/export/builder.cpp',
    'formats/tensorflow/export/exporter.cpp', 'formats/tensorflow/export/flow_export.cpp',
    'formats/tensorflow/export/function_export.cpp', 'formats/tensorflow/export/gradient_export.cpp',
    'formats/tensorflow/export/graph_export.cpp', 'formats/tensorflow/export/list_exports.cpp',
    'formats/tensorflow/export/list_types.cpp', 'formats/tensorflow/export/math_exports.cpp',
    'formats/tensorflow/export/run_order.cpp', 'formats/tensorflow/export/state_exports.cpp',
    'formats/tensorflow/export/window_exports.cpp',
  ),
}

cli_sources = files('tools/cli/main.cpp', 'tools/cli/commands.cpp', 'tools/cli/inputs.cpp', 'tools/cli/inspect.cpp',
  'tools/cli/run.cpp', 'tools/cli/convert.cpp')
prompt_sources = files('tools/cli/prompt/console.cpp', 'tools/cli/prompt/interpreter.cpp', 'tools/cli/prompt/main.cpp', 'tools/cli/prompt/statements.cpp')
