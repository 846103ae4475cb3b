# Debian's Catch2 2 has a library with main(), but no pkg-config file for it.
catch2 = dependency('catch2-with-main', required: false, include_type: 'system')
if not catch2.found()
  catch2 = cpp.find_library('Catch2WithMain')
endif

xtensor = dependency('xtensor', include_type: 'system')
xtensor_arguments = []
if cpp.get_id() == 'clang' and xtensor.version().version_compare('<0.26')
  xtensor_arguments = ['-fno-relaxed-template-template-args', '-Wno-deprecated']
endif

suites = {
  'eager': files(
    'autodiff/tape_test.cpp', 'core/list_test.cpp', 'core/memory_test.cpp', 'core/tensor_test.cpp',
    'cpu/numerics_test.cpp', 'cpu/threads_test.cpp', 'data/data_test.cpp', 'io/checkpoint_test.cpp',
    'nn/layers_test.cpp', 'optim/optimizer_test.cpp', 'state/random_test.cpp',
    'state/variable_test.cpp', 'support/support.cpp',
  ),
  'trace': files(
    'autodiff/differentiation_test.cpp', 'ops/cases.cpp', 'ops/edges_test.cpp',
    'ops/table_test.cpp', 'trace/plan/plan_test.cpp', 'trace/session/saver_test.cpp', 'trace/session/session_test.cpp',
    'trace/session/trace_test.cpp',
  ),
  'ops': files(
    'autodiff/graph_gradients_test.cpp', 'autodiff/sparse_test.cpp', 'ops/image_test.cpp',
    'ops/linalg_test.cpp', 'scale/scale_test.cpp', 'scale/soak_test.cpp',
  ),
  'graphs': files(
    'autodiff/control_flow_test.cpp', 'state/initialization_test.cpp', 'state/scope_test.cpp',
    'trace/session/modes_test.cpp', 'trace/graph/rewriting_test.cpp', 'trace/session/running_test.cpp',
  ),
  'files': files(
    'io/gzip_test.cpp', 'io/summary_test.cpp', 'io/tensor_files_test.cpp', 'trace/formats/tensorflow/fixtures.cpp',
    'trace/formats/tensorflow/models_test.cpp', 'trace/formats/tensorflow/ops_test.cpp', 'trace/session/object_saver_test.cpp',
  ),
  'training': files(
    'data/input_test.cpp', 'metrics/metrics_test.cpp', 'nn/composition_test.cpp', 'nn/key_value_cache_test.cpp',
    'nn/norm_layers_test.cpp', 'nn/recurrent_test.cpp', 'nn/slim_test.cpp',
    'optim/moving_average_test.cpp', 'prob/prob_test.cpp',
  ),
  'faults': files(
    'io/limits_test.cpp', 'state/retry_test.cpp', 'trace/formats/tensorflow/damaged_test.cpp', 'trace/graph/growth_test.cpp',
  ),
  'defaults': files(
    'autodiff/no_gradient_test.cpp', 'optim/atomic_step_test.cpp', 'optim/training_state_test.cpp',
    'state/repeated_code_test.cpp',
  ),
  'machine': files(
    'core/fork_test.cpp', 'core/shortage_test.cpp', 'cpu/openmp_test.cpp', 'cpu/winograd_test.cpp',
    'trace/plan/results_test.cpp',
  ),
  'safe-files': files(
    'io/foreign_files_test.cpp', 'io/safe_writing_test.cpp', 'trace/session/late_state_test.cpp',
    'trace/session/training_saves_test.cpp',
  ),
  'meanings': files(
    'trace/formats/tensorflow/gradient_rules_test.cpp', 'trace/formats/tensorflow/meaning_test.cpp',
    'trace/formats/tensorflow/whole_models_test.cpp',
  ),
  'onnx-export': files('trace/formats/onnx/export_test.cpp', 'trace/formats/onnx/exported_ops_test.cpp'),
  'extremes': files(
    'ops/extremes_test.cpp', 'ops/masked_attention_test.cpp', 'prob/extremes_test.cpp',
  ),
  'onnx': files(
    'trace/formats/onnx/files_test.cpp', 'trace/formats/onnx/models_test.cpp', 'trace/formats/onnx/ops_test.cpp',
  ),
  'passes': files('core/launcher_test.cpp', 'cuda/faults_test.cpp', 'data/passes_test.cpp'),
  'speed': files('core/benchmark_test.cpp', 'cpu/products_test.cpp', 'trace/rewrite/fusion_test.cpp'),
  'rewrites': files(
    'ops/graph_rows.cpp', 'trace/plan/weights_test.cpp', 'trace/rewrite/rules_test.cpp',
  ),
  'gpu-plans': files('cuda/chains_test.cpp', 'cuda/plans_test.cpp', 'ops/precision_test.cpp'),
  'gpu': files('cuda/devices_test.cpp', 'cuda/kernels_test.cpp', 'cuda/training_test.cpp'),
  'dnn': files('cuda/attention_test.cpp', 'cuda/convolution_test.cpp'),
  'gpu-libraries': files('cuda/interop_test.cpp', 'cuda/linalg_test.cpp', 'cuda/ranking_test.cpp'),
  'distributed': files(
    'distributed/collectives_test.cpp', 'distributed/data_parallel_test.cpp',
    'distributed/towers_test.cpp', 'ops/collective_rows.cpp',
  ),
  'view': files('trace/tools/view/pictures_test.cpp', 'trace/tools/view/profile_test.cpp', 'trace/tools/view/tracer_test.cpp'),
  'array-rows': files(
    'ops/array_rows.cpp', 'ops/elementwise_rows.cpp', 'ops/selection_rows.cpp',
    'ops/sequence_rows.cpp', 'ops/state_rows.cpp', 'core/interop_test.cpp',
  ),
  'network-rows': files(
    'ops/flow_rows.cpp', 'ops/image_rows.cpp', 'ops/matrix_rows.cpp', 'ops/network_rows.cpp',
    'ops/window_rows.cpp',
  ),
}

fixtures = meson.current_source_dir() / 'trace/formats/tensorflow/fixtures'
unoptimized = {'override_options': ['optimization=0'], 'build_by_default': false}

test_parts = []
foreach name, sources : suites
  test_parts += static_library('test-' + name, sources, schema_headers,
    include_directories: internal_headers,
    dependencies: [catch2, fmt, json, openmp, png, protobuf, threads, zip, zlib, xtensor],
    cpp_args: [xtensor_arguments, '-DREEL_FIXTURES="@0@"'.format(fixtures),
      name == 'distributed' and has_cuda and has_nccl ? '-DREEL_HAS_NCCL' : []],
    override_options: ['optimization=0', 'unity=on', 'unity_size=100'],
    build_by_default: false)
endforeach

tests = executable('reel-tests',
  link_whole: test_parts,
  link_with: internals,
  dependencies: [catch2, dependencies],
  build_by_default: false)

# One test needs a C locale with a decimal comma, which few systems have compiled.
localedef = find_program('localedef', required: false)
locales = []
with_locales = {}
if localedef.found() and import('fs').exists('/usr/share/i18n/locales/de_DE')
  locales = custom_target(output: 'de_DE.UTF-8', command: [localedef, '-i', 'de_DE', '-f', 'UTF-8', '@OUTPUT@'])
  with_locales = {'LOCPATH': meson.current_build_dir()}
endif

test('all', tests, suite: 'unit', env: with_locales, depends: locales, timeout: 1800)

# The run above takes the best instruction set, so each lesser one gets its own.
if host_machine.cpu_family() == 'x86_64'
  foreach set : ['baseline', 'avx2']
    test('kernels on ' + set, tests, suite: 'unit', args: '[kernels]', env: {'REEL_INSTRUCTION_SET': set}, timeout: 1800)
  endforeach
endif

if has_cuda
  subdir('cuda')
endif

subdir('distributed')
subdir('trace/tools/view')

test('large sizes', tests, args: '[slow]', suite: 'slow', timeout: 1800)

callers = [executable('caller', 'programs/caller.cpp', dependencies: reel, build_by_default: false)]
foreach name, flag : {'fast-math': '-ffast-math', 'unoptimized': '-O0'}
  callers += executable('caller-' + name, 'programs/caller.cpp', dependencies: reel,
    cpp_args: flag, link_args: flag, build_by_default: false)
endforeach
callers += executable('caller-static', 'programs/caller.cpp', include_directories: public_headers,
  link_with: internals, dependencies: dependencies, build_by_default: false)
if get_option('default_library') == 'shared'
  test('callers', find_program('programs/callers.sh'), args: [libreel, callers], suite: 'programs')
endif

test('failing allocations',
  executable('failing-memory', 'programs/failing_memory.cpp', dependencies: reel, kwargs: unoptimized),
  suite: 'programs', timeout: 600)

foreach release : ['0.1', '0.1-half']
  test('release ' + release,
    executable('release-' + release, 'release' / release / 'program.cpp', dependencies: reel, kwargs: unoptimized),
    args: meson.current_source_dir() / 'release' / release / 'saved', suite: 'programs')
endforeach

if cpp.get_id() == 'clang'
  executable('reel-fuzz', 'fuzz/main.cpp', 'fuzz/files.cpp', 'fuzz/graphs.cpp', 'fuzz/onnx.cpp', 'fuzz/texts.cpp',
    schema_headers,
    '../trace/tools/cli/prompt/statements.cpp',
    include_directories: internal_headers,
    link_with: internals,
    dependencies: dependencies,
    cpp_args: '-DREEL_TESTS="@0@"'.format(meson.current_source_dir()),
    link_args: '-fsanitize=fuzzer',
    override_options: ['unity=on', 'unity_size=100'],
    build_by_default: false)
endif

test('tour', tour, suite: 'programs', depends: pretrained)
test('command', find_program('programs/command.sh'), args: [reel_command, fixtures], suite: 'programs')
test('demo errors', find_program('programs/demo_errors.sh'), args: fashion_mnist, suite: 'programs')
test('benchmarks', find_program('programs/benchmarks.sh'), 
  args: [reel_bench, files('../benchmarks/peers/checks.json')], suite: 'programs', timeout: 300)

snippets = custom_target(
  input: ['../README.md', '../docs/checkpoints.md', '../docs/distributed.md', '../docs/gpu.md',
    '../docs/graph-files.md', '../docs/guide.md',
    '../docs/onnx.md', '../docs/onnx-export.md',
    '../docs/ops.md', '../docs/performance.md', '../docs/porting.md', '../docs/summaries.md', '../docs/tracing.md',
    '../docs/training.md'],
  output: 'snippets.cpp',
  command: [find_program('awk'), '-f', files('programs/snippets.awk'), '@INPUT@'],
  capture: true)
header_examples = custom_target(
  output: 'header_snippets.cpp',
  command: ['sh', '-c', 'awk -f "$0" "$1"/*.hpp', files('programs/header_examples.awk'), meson.project_source_root() / 'include/reel'],
  depends: libreel,
  capture: true)
compiled_examples = static_library('header-snippets', header_examples, dependencies: reel,
  override_options: ['werror=false', 'optimization=0'], cpp_args: '-w', build_by_default: false)
test('code in the manual',
  executable('snippets', snippets, dependencies: reel, override_options: ['werror=false', 'optimization=0'], cpp_args: '-w', build_by_default: false),
  depends: compiled_examples, workdir: meson.current_build_dir(), suite: 'programs')
