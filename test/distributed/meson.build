job = executable('job', 'job.cpp', dependencies: reel, override_options: ['optimization=0'], build_by_default: false)
if not mpi.found()
  subdir_done()
endif

# The tests are linked statically, so the plugin is not beside them. Open MPI leaks.
with_mpi = {'REEL_MPI_PLUGIN': mpi_plugin.full_path(), 'ASAN_OPTIONS': 'detect_leaks=0'}
as_job = {'env': with_mpi, 'depends': mpi_plugin, 'suite': 'unit', 'timeout': 1800}
foreach ranks : ['2', '4']
  test(ranks + ' ranks', find_program('ranks.sh'), args: [tests, ranks], kwargs: as_job)
  # The simulator has two GPUs, so four ranks go through the host.
  if has_cuda and has_nccl
    test(ranks + ' ranks on simulated GPUs', find_program('ranks.sh'), args: [tests, ranks, 'gpu'],
      env: with_mpi + {'REEL_CUDA_PLUGIN': simulated_plugin.full_path()},
      depends: [mpi_plugin, simulated_plugin], suite: 'gpu', timeout: 1800)
  endif
endforeach
test('faulty ranks', find_program('faults.sh'), args: job, kwargs: as_job)
test('data_parallel on 2 ranks', find_program('launch.sh'), args: ['2', data_parallel], kwargs: as_job + {'suite': 'examples'})
test('benchmark of 2 ranks', find_program('launch.sh'), args: ['2', reel_bench, '--ranks', 'mlp_small', '--seconds', '0'],
  kwargs: as_job + {'suite': 'programs'})
