# The plugin is built where nvcc and the CUDA libraries are found. With -Dcuda=enabled it must be.
nvcc = find_program('nvcc', dirs: '/usr/local/cuda/bin', required: get_option('cuda'))
has_cuda = nvcc.found() and get_option('b_sanitize') == 'none'
if not has_cuda
  subdir_done()
endif

cuda_root = fs.parent(fs.parent(nvcc.full_path()))
cuda_folders = []
foreach folder : ['lib64', 'lib']
  cuda_folders += fs.is_dir(cuda_root / folder) ? [cuda_root / folder] : []
endforeach
cuda_headers = declare_dependency(compile_args: cuda_root == '/usr' ? [] : ['-isystem', cuda_root / 'include'])
cuda_libraries = {}
all_cuda_libraries = []
# Each symbol shows a version that is new enough.
foreach name, probe : {
  'cudart': ['cuda_runtime_api.h', 'cudaLibraryGetKernel'],
  'cublasLt': ['cublasLt.h', 'cublasLtGetStatusString'],
  'cudnn': ['cudnn.h', 'CUDNN_STATUS_CATEGORY'],
  'cusolver': ['cusolverDn.h', 'cusolverDnXsyevBatched'],
  'nvrtc': ['nvrtc.h', 'nvrtcGetSupportedArchs'],
}
  found = cpp.find_library(name, dirs: cuda_folders, required: get_option('cuda'))
  has_cuda = has_cuda and found.found()
  has_cuda = has_cuda and cpp.has_header_symbol(probe[0], probe[1], dependencies: cuda_headers, required: get_option('cuda'))
  cuda_libraries += {name: found}
  all_cuda_libraries += found
endforeach
if not has_cuda
  subdir_done()
endif

# cuDNN's frontend is only headers. The simulator stands in for it, and so needs none.
frontend_folder = meson.project_source_root() / (
  get_option('cudnn_frontend') != '' ? get_option('cudnn_frontend') : 'build-cudnn-frontend/wheel/include')
frontend_headers = declare_dependency(dependencies: cuda_headers,
  compile_args: fs.is_dir(frontend_folder) ? ['-isystem', frontend_folder] : [])
has_frontend = fs.exists(frontend_folder / 'cudnn_frontend.h') or cpp.has_header('cudnn_frontend.h', dependencies: cuda_headers)
if not has_frontend
  complaint = 'The CUDA plugin needs cudnn_frontend.h. Run ./dev build, or name its folder with -Dcudnn_frontend; see docs/installing.md.'
  assert(not get_option('cuda').enabled(), complaint)
  warning(complaint)
endif

nccl = cpp.find_library('nccl', dirs: cuda_folders, required: get_option('nccl'))
has_nccl = nccl.found() and cpp.has_header('nccl.h', dependencies: cuda_headers, required: get_option('nccl'))

cuda_includes = [internal_headers, include_directories('.')]
cuda_kernels = files(
  'kernels/batch_norm.cpp', 'kernels/convolution.cpp', 'kernels/copy.cpp',
  'kernels/cross_entropy.cpp', 'kernels/max_pool.cpp', 'kernels/elementwise.cpp',
  'kernels/gathering.cpp', 'kernels/layer_norm.cpp', 'kernels/matmul.cpp', 'kernels/matvec.cpp', 'kernels/small_matmul.cpp',
  'kernels/optimizer.cpp',
  'kernels/pooling.cpp', 'kernels/random.cpp', 'kernels/reduction.cpp', 'kernels/scan.cpp',
  'kernels/softmax.cpp', 'kernels/sorting.cpp',
  'kernels/attention_masks.cpp', 'kernels/attention_scores.cpp',
  'kernels/flash_attention.cpp', 'kernels/tiled_convolution.cpp',
  'kernels/boxes.cpp', 'kernels/faults.cpp', 'kernels/factorizations.cpp', 'kernels/gamma.cpp', 'kernels/solvers.cpp',
)

embedded_headers = custom_target(
  input: ['device/links.hpp', 'device/elements.hpp', 'device/functions.hpp', 'device/intrinsics.hpp',
    'device/lanes.hpp', 'device/real_ops.hpp', 'device/tile.hpp', 'device/sizes.hpp'],
  output: 'embedded_headers.hpp',
  command: [find_program('awk'), '-f', files('embed.awk'), '@INPUT@'],
  capture: true)

# The host's side, which the simulator links too. It has its own copy of the stateless parts of core.
cuda_host = static_library('cuda-host', embedded_headers,
  'attention.cpp', 'attention_pieces.cpp',
  'backend.cpp', 'blas.cpp', 'capture.cpp', 'compiler.cpp', 'disk_cache.cpp', 'dnn.cpp',
  'chain.cpp', 'chain_source.cpp', 'dnn_attention.cpp', 'dnn_choice.cpp', 'dnn_staging.cpp', 'epilogue.cpp',
  'hazards.cpp', 'products.cpp', 'tiling.cpp', 'tuning.cpp',
  'fault.cpp', 'gpu.cpp', 'loan.cpp', 'memory.cpp', has_nccl ? 'team.cpp' : 'no_team.cpp', 'transfer.cpp', stateless_core,
  include_directories: cuda_includes,
  dependencies: [cuda_headers, fmt],
  cpp_args: [part_arguments['core'], '-O2', '-ffunction-sections', cpp.get_supported_arguments('-Wno-subobject-linkage')],
  override_options: ['unity=on', 'unity_size=100'],
  gnu_symbol_visibility: 'inlineshidden',
  pic: true)
if has_frontend
  cuda_frontend = static_library('cuda-frontend', 'dnn_graph.cpp',
    include_directories: cuda_includes,
    dependencies: [frontend_headers, fmt],
    cpp_args: ['-O1', '-ffunction-sections', '-DCUDNN_FRONTEND_SKIP_JSON_LIB'],
    gnu_symbol_visibility: 'inlineshidden',
    pic: true)
endif
cuda_link_arguments = ['-Wl,--gc-sections', '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map']

# Meson's own CUDA support misses changes in headers. The kernels are one unit, like the other parts.
# Later GPUs must get Hopper's PTX, since only that waits for earlier kernels.
all_kernels = custom_target(input: cuda_kernels, output: 'all_kernels.cu',
  command: [find_program('printf'), '#include "%s"\n', '@INPUT@'], capture: true)
root = meson.project_source_root()
cuda_objects = custom_target(input: all_kernels, output: 'all_kernels.o', depfile: 'all_kernels.d',
  command: [nvcc, '-c', '@INPUT@', '-o', '@OUTPUT@', '-MD', '-MF', '@DEPFILE@', '-std=c++20', '-O2',
    '-gencode', 'arch=compute_80,code=sm_80', '-gencode', 'arch=compute_90,code=[sm_90,compute_90]',
    '--threads', '2', '--fmad=false', '--expt-relaxed-constexpr',
    '-Xptxas', '--warn-on-spills', get_option('werror') ? ['-Werror', 'all-warnings'] : [],
    '-Xcompiler', '-fPIC,-fvisibility=hidden', '-I.', '-I', root / 'include', '-I', root / 'lib', '-I', root / 'cuda'])

# CUB is a unit of its own, since it seldom changes. How many registers it spills is its own choice.
cub_object = custom_target(input: 'cub.cu', output: 'cub.o', depfile: 'cub.d',
  command: [nvcc, '-c', '@INPUT@', '-o', '@OUTPUT@', '-MD', '-MF', '@DEPFILE@', '-std=c++20', '-O2',
    '-gencode', 'arch=compute_80,code=[sm_80,sm_90,compute_80]', '--expt-relaxed-constexpr', '-DNVTX_DISABLE',
    '-Xcompiler', '-fPIC,-fvisibility=hidden', '-I', root / 'include', '-I', root / 'lib', '-I', root / 'cuda'])

# The calls of cuSOLVER and CUB, which the simulator replaces.
cuda_library_calls = static_library('cuda-library-calls', 'lapack.cpp', cub_object,
  include_directories: cuda_includes,
  dependencies: [cuda_headers, fmt],
  gnu_symbol_visibility: 'inlineshidden',
  pic: true)
