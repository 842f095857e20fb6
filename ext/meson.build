cc = meson.get_compiler('c')

kernel_args = cc.get_supported_arguments(
  # Without these two, sqrtf and comparisons keep a loop scalar.
  '-fno-math-errno',
  '-fno-trapping-math',
  # Fused multiply-add rounds once, so the levels that have it would give other bits.
  '-ffp-contract=off',
  # gcc otherwise unrolls the 16-lane loops before it can vectorise them.
  '--param=max-completely-peel-times=8',
  # Merging two passes of an outer loop leaves the merged inner one scalar.
  '-fno-loop-unroll-and-jam',
  # These turn a clip into branches, which vectorise to a chain of masks.
  '-fno-thread-jumps',
  '-fno-tree-pre',
  '-funroll-loops',
  # Loops over many rows need many run-time overlap checks.
  '--param=vect-max-version-for-alias-checks=40',
)

checks = 'boundscheck=' + get_option('boundscheck').to_string('True', 'False')
levels = {
  'baseline': [],
  'avx2': ['-march=x86-64-v3'],
  'avx512': ['-march=x86-64-v4', '-mprefer-vector-width=512'],
}
foreach level, flags : levels
  if level in get_option('simd') and (flags.length() == 0 or cc.has_multi_arguments(flags))
    py.extension_module(
      level,
      'kernels.pyx',
      cython_args: ['--module-name', 'jrf._ext.' + level, '-X', checks],
      c_args: kernel_args + flags,
      dependencies: cc.find_library('m', required: false),
      subdir: 'jrf/_ext',
      install: true,
    )
  endif
endforeach

py.extension_module('cpu', 'cpu.pyx', subdir: 'jrf/_ext', install: true)

# The C interface. Its shim needs dlopen and POSIX threads.
if host_machine.system() != 'windows'
  header = include_directories('../jrf/include')
  py.extension_module(
    'capi',
    'capi/capi.pyx',
    cython_args: ['--module-name', 'jrf._ext.capi'],
    include_directories: header,
    subdir: 'jrf/_ext',
    install: true,
  )
  shared_library(
    'jrf',
    'capi/shim.c',
    include_directories: header,
    dependencies: [py.dependency(), dependency('dl'), dependency('threads')],
    override_options: ['b_lundef=false'],
    install_dir: py.get_install_dir() / 'jrf/_ext',
    install: true,
  )
endif
