bench_sources = files('families.cpp', 'graphs.cpp', 'kernels.cpp', 'main.cpp', 'networks.cpp', 'workload.cpp')
