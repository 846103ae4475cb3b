bench_sources = files('checkpoints.cpp', 'families.cpp', 'graphs.cpp', 'kernels.cpp', 'main.cpp',
  'networks.cpp', 'workload.cpp')
