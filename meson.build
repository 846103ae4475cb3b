project('reel', 'cpp',
  version: '0.1.0',
  meson_version: '>=1.0',
  default_options: ['cpp_std=c++20', 'buildtype=release', 'b_ndebug=if-release', 'warning_level=2'])

cpp = meson.get_compiler('cpp')
fs = import('fs')

# No contraction: a * b + c rounds twice unless a kernel asks for a fused multiply-add.
add_project_arguments('-Wshadow', '-Wno-psabi', '-ffp-contract=off', '-fno-math-errno', language: 'cpp')

# A project that holds this one sets the build type, which is debug unless it says otherwise.
if meson.is_subproject() and get_option('optimization') == '0'
  add_project_arguments('-O3', '-DNDEBUG', language: 'cpp')
endif

# A loop marked `omp simd` is right even where Clang cannot vectorize it, as for integer division.
add_project_arguments(cpp.get_supported_arguments('-Wno-pass-failed'), language: 'cpp')

# Debian's oneDNN has no pkg-config file, and its CMake package asks for OpenCL's headers.
onednn = cpp.find_library('dnnl', has_headers: 'oneapi/dnnl/dnnl.hpp')
eigen = dependency('eigen3', version: '>=3.4', include_type: 'system')
fmt = dependency('fmt', version: '>=9', include_type: 'system')
# Meson 1.0 does not recognize the OpenMP of newer Clangs.
openmp = declare_dependency(compile_args: '-fopenmp', link_args: '-fopenmp')
protobuf = dependency('protobuf', include_type: 'system')
threads = dependency('threads')
xsimd = dependency('xsimd', version: '>=8.1', include_type: 'system')
zlib = dependency('zlib', include_type: 'system')
json = dependency('nlohmann_json', include_type: 'system')
png = dependency('libpng', include_type: 'system')
# conda-forge's snappy has no pkg-config file.
snappy = cpp.find_library('snappy', has_headers: 'snappy.h')
zip = dependency('libzip', include_type: 'system')
loader = cpp.find_library('dl', required: false)
dependencies = [loader, onednn, fmt, openmp, png, protobuf, snappy, threads, zip, zlib]

public_headers = include_directories('include')
internal_headers = [public_headers, include_directories('.', 'lib')]

subdir('lib')
subdir('trace')

# Each part is compiled as one translation unit, which more than halves the build's time. Generated
# files cannot be, since they repeat their local names.
parts = []
foreach name, sources : lib_parts + trace_parts
  parts += static_library(name, sources, name in users_of_schemas ? schema_headers : [],
    include_directories: [internal_headers, name == 'view' ? include_directories('trace') : []],
    dependencies: [dependencies, eigen, json],
    cpp_args: part_arguments.get(name, []),
    override_options: [name == 'schemas' ? 'unity=off' : 'unity=on', 'unity_size=100'],
    gnu_symbol_visibility: 'inlineshidden',
    pic: true)
endforeach

# Tests link this archive, which also shows them the internals.
internals = static_library('reel-internals', vector_loops, link_whole: parts, pic: true)

libreel = library('reel',
  link_whole: internals,
  dependencies: dependencies,
  link_args: ['-Wl,-Bsymbolic-functions', '-Wl,--version-script=' + meson.current_source_dir() / 'lib/exports.map'],
  link_depends: 'lib/exports.map',
  version: meson.project_version(),
  install: true)

subdir('cuda')
alias_target('generate-headers', schema_targets + [page_template] + (has_cuda ? [embedded_headers] : []))
if has_cuda and has_frontend
  # Here, so that it is built beside the library, which looks for it there.
  cuda_plugin = shared_module('reel-cuda', cuda_objects,
    link_whole: [cuda_host, cuda_frontend, cuda_library_calls],
    dependencies: [fmt, loader, threads, all_cuda_libraries, has_nccl ? nccl : []],
    link_args: [cuda_link_arguments, '-Wl,--no-undefined'],
    install_rpath: ':'.join(cuda_folders),
    install: true)
endif

mpi = dependency('ompi-c', 'mpi-c', 'mpich', method: 'pkg-config', include_type: 'system', required: get_option('mpi'))
if mpi.found()
  mpi = declare_dependency(dependencies: mpi, compile_args: ['-DOMPI_SKIP_MPICXX', '-DMPICH_SKIP_MPICXX'])
  mpi_plugin = shared_module('reel-mpi', 'lib/distributed/mpi_plugin.cpp',
    include_directories: internal_headers,
    dependencies: mpi,
    cpp_args: part_arguments['core'],
    link_args: '-Wl,--no-undefined',
    gnu_symbol_visibility: 'inlineshidden',
    install: true)
endif

reel = declare_dependency(link_with: libreel, include_directories: public_headers, dependencies: threads)
meson.override_dependency('reel', reel)

install_subdir('include/reel', install_dir: get_option('includedir'))

install_data('trace/tools/view/reel_gdb.py', install_dir: get_option('datadir') / 'reel')

# The run path lets programs find a library that was installed outside the system's folders.
import('pkgconfig').generate(libreel,
  libraries: '-Wl,-rpath,${libdir}',
  description: 'An eager-first tensor library with a tracer')

# Meson writes a package's version file, but not its targets.
import('cmake').write_basic_package_version_file(name: 'reel', version: meson.project_version())
is_static = get_option('default_library') == 'static'
up_to_prefix = ''
foreach _ : get_option('libdir').split('/')
  up_to_prefix += '../'
endforeach
configure_file(input: 'lib/reelConfig.cmake.in', output: 'reelConfig.cmake',
  configuration: {
    'libdir_to_includedir': up_to_prefix + get_option('includedir'),
    'library': is_static ? 'libreel.a' : 'libreel.so',
    'dependencies': is_static ? 'dnnl;fmt;png;protobuf;snappy;zip;z;dl;-fopenmp;-pthread' : '',
  },
  install_dir: get_option('libdir') / 'cmake' / 'reel')

cli11 = dependency('CLI11', include_type: 'system', required: not meson.is_subproject())
if cli11.found()
  reel_command = executable('reel', cli_sources,
    dependencies: [reel, fmt, cli11, json],
    override_options: ['unity=on', 'unity_size=100'],
    cpp_args: '-O1',
    install_rpath: get_option('prefix') / get_option('libdir'),
    install: true)
endif

if get_option('prompt')
  llvm_config = find_program('llvm-config-22', 'llvm-config', version: ['>=22', '<23'])
  llvm_libraries = run_command(llvm_config, '--libdir', check: true).stdout().strip()
  llvm_headers = run_command(llvm_config, '--includedir', check: true).stdout().strip()
  bindir_to_prefix = ''
  foreach _ : get_option('bindir').split('/')
    bindir_to_prefix += '../'
  endforeach
  reel_prompt = executable('reel-prompt', prompt_sources,
    dependencies: [reel, cli11, dependency('libedit'),
      cpp.find_library('clang-cpp', dirs: llvm_libraries), cpp.find_library('LLVM', dirs: llvm_libraries)],
    cpp_args: ['-O1', '-isystem', llvm_headers,
      '-DREEL_CLANG_RESOURCES="@0@"'.format(llvm_libraries / 'clang/22'),
      '-DREEL_BINDIR_TO_INCLUDEDIR="@0@"'.format(bindir_to_prefix + get_option('includedir')),
      '-DREEL_SOURCE_HEADERS="@0@"'.format(meson.project_source_root() / 'include')],
    override_options: ['unity=on', 'unity_size=100'],
    install_rpath: get_option('prefix') / get_option('libdir') + ':' + llvm_libraries,
    install: true)
endif

if get_option('tests') and not meson.is_subproject()
  subdir('benchmarks')
  reel_bench = executable('reel-bench', bench_sources,
    dependencies: [reel, fmt, openmp, cli11, json],
    link_with: timed_code,
    override_options: ['unity=on', 'unity_size=100'],
    cpp_args: '-O1')
  subdir('docs/examples')
  subdir('test')
endif
