from pathlib import Path

from Cython.Build import cythonize
from setuptools import setup

import jrf

setup(ext_modules=cythonize("unroll.pyx", include_path=[str(Path(jrf.__file__).parent.parent)]))
