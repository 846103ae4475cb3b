instruction_sets = {'baseline': []}
if host_machine.cpu_family() == 'x86_64'
  avx2 = ['-mavx2', '-mfma']
  instruction_sets += {
    'avx2': avx2,
    'avx512': avx2 + ['-mavx512f', '-mavx512cd', '-mavx512dq', '-mavx512bw', '-mavx512vl'],
  }
endif

# Inline functions built for AVX have the same names as their baseline twins, and the linker would
# keep either. So each set becomes one object in which only its table is visible.
vector_loops = []
foreach set, flags : instruction_sets
  symbol = 'reel_loops_' + set
  shown_name = host_machine.cpu_family() == 'aarch64' ? 'neon' : set
  archive = static_library('loops-' + set,
    'chain.cpp', 'elementwise.cpp', 'product.cpp', 'special.cpp', 'table.cpp', 'winograd.cpp',
    include_directories: internal_headers,
    dependencies: xsimd,
    cpp_args: [
      flags, '-fopenmp-simd', '-fno-trapping-math', cpp.get_supported_arguments('-fno-gnu-unique'),
      # Or a loop's speed moves by some percent with where the linker puts it.
      '-falign-loops=64',
      # GCC 12 warns about its own AVX-512 headers.
      cpp.get_supported_arguments('-Wno-maybe-uninitialized', '-Wno-uninitialized'),
      '-DREEL_LOOPS_SYMBOL=' + symbol, '-DREEL_LOOPS_NAME="@0@"'.format(shown_name),
    ],
    override_options: 'b_lto=false',
    gnu_symbol_visibility: 'inlineshidden',
    pic: true)
  merged = custom_target(input: archive, output: 'merged-@0@.o'.format(set),
    command: [find_program('ld'), '-r', '--force-group-allocation', '--whole-archive', '@INPUT@', '-o', '@OUTPUT@'])
  vector_loops += custom_target(input: merged, output: 'loops-@0@.o'.format(set),
    command: [find_program('objcopy'), '--keep-global-symbol', symbol, '@INPUT@', '@OUTPUT@'])
endforeach
