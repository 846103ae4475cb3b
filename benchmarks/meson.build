# The timed code is optimized as a user's would be.
timed_code = static_library('bench-timed',
  'checkpoints.cpp', 'cpu_model_steps.cpp', 'cpu_models.cpp', 'families.cpp',
  'graphs.cpp', 'kernels.cpp', 'limits.cpp', 'model_steps.cpp',
  'models.cpp', 'networks.cpp', 'ranks.cpp', 'workload.cpp',
  dependencies: [reel, fmt, openmp],
  override_options: ['unity=on', 'unity_size=100'])

bench_sources = files('main.cpp', 'report.cpp', 'serve.cpp')
