"""The compiled loops, at the vector level chosen on import. ``kernels.pyi`` lists them."""

from jrf import simd

LEVEL = simd.chosen()
LANES = 16
SPLINE_MARGIN = 2

globals().update({k: v for k, v in vars(simd.load(LEVEL)).items() if not k.startswith("_")})
__pyx_capi__ = simd.load(LEVEL).__pyx_capi__  # where Cython finds what kernels.pxd declares
