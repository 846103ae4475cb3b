bench_sources = files('kernels.cpp', 'main.cpp', 'networks.cpp', 'workload.cpp')
