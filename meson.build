project(
  'jrf',
  'c',
  'cython',
  meson_version: '>=1.3',
  default_options: ['buildtype=release', 'c_std=c11'],
)

py = import('python').find_installation(pure: false)

install_subdir('jrf', install_dir: py.get_install_dir(), exclude_directories: ['__pycache__'])
install_subdir(
  'plugins',
  install_dir: py.get_install_dir() / 'jrf',
  exclude_directories: ['__pycache__'],
)
subdir('ext')
