simulated_kernels = static_library('simulated-kernels', cuda_kernels,
  include_directories: [cuda_includes, include_directories('simulator')],
  dependencies: cuda_headers,
  cpp_args: ['-O1', '-fno-strict-aliasing', cpp.get_supported_arguments('-Wno-subobject-linkage')],
  override_options: ['unity=on', 'unity_size=100'],
  gnu_symbol_visibility: 'inlineshidden',
  pic: true,
  build_by_default: false)

# The plugin, with the simulator in place of all NVIDIA's libraries but NVRTC.
simulated_plugin = shared_module('reel-cuda-simulated',
  'simulator/cublas.cpp', 'simulator/cudnn.cpp', 'simulator/device_memory.cpp', 'simulator/loader.cpp',
  'simulator/cub.cpp', 'simulator/foreign.cpp', 'simulator/lapack.cpp',
  'simulator/runtime.cpp', 'simulator/threads.cpp', has_nccl ? 'simulator/nccl.cpp' : [],
  include_directories: cuda_includes,
  link_whole: [cuda_host, simulated_kernels],
  dependencies: [cuda_headers, cuda_libraries['nvrtc'], eigen, fmt, loader, threads],
  # A fortified longjmp refuses to change stacks.
  cpp_args: ['-O2', '-U_FORTIFY_SOURCE', '-DREEL_SOURCE_ROOT="@0@"'.format(meson.project_source_root()),
    '-DREEL_COMPILER="@0@"'.format(cpp.cmd_array()[-1])],
  link_args: [cuda_link_arguments, '-Wl,--no-undefined', '-Wl,--wrap=nvrtcCreateProgram',
    '-Wl,--wrap=nvrtcGetCUBIN,--wrap=nvrtcGetCUBINSize,--wrap=nvrtcGetPTX,--wrap=nvrtcGetPTXSize'],
  override_options: ['unity=on', 'unity_size=100'],
  build_by_default: false)

# Without its cache, each tensor ends at a page that faults.
foreach name, settings : {
  'simulated GPU': ['[gpu]', {}],
  'simulated GPU, backward and uncached': ['[gpu]~[replays]~[cached]', {'REEL_SIMULATOR_ORDER': 'reverse', 'REEL_CUDA_CACHE': '0'}],
}
  test(name, tests, args: settings[0], suite: 'gpu', depends: simulated_plugin, timeout: 1800,
    env: settings[1] + {'REEL_CUDA_PLUGIN': simulated_plugin.full_path(), 'REEL_CACHE_DIR': meson.current_build_dir() / 'cache'})
endforeach

never_waits = executable('never-waits', 'never_waits.cpp', dependencies: reel, override_options: ['optimization=0'], build_by_default: false)
test('a fault at exit', find_program('never_waits.sh'), args: never_waits, suite: 'gpu', depends: simulated_plugin,
  env: {'REEL_CUDA_PLUGIN': simulated_plugin.full_path()})
