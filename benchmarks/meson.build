bench_sources = files('families.cpp', 'kernels.cpp', 'main.cpp', 'networks.cpp', 'workload.cpp')
