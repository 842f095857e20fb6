# cython: language_level=3, wraparound=False, cdivision=True
# cython: initializedcheck=False, auto_pickle=False
"""Every compiled loop of jrf. This one source is built once for each vector level.

The loops are plain Cython that the C compiler vectorises. No sum is left for it to reorder, so
every level gives the same bits. A 2-D image is a volume of depth 1. A kernel that takes `part` and
`parts` does that share of its job, and its output does not depend on how the job was shared.
"""

include "common/arithmetic.pxi"
include "common/filters.pxi"
include "common/tiles.pxi"
include "resampling/places.pxi"
include "resampling/warp.pxi"
include "registration/windows.pxi"
include "registration/covariance.pxi"
include "registration/motion.pxi"
include "registration/deform.pxi"
include "models/mixture.pxi"
include "models/formation.pxi"
include "matching/orientation.pxi"
include "models/impulses.pxi"
include "fusion/denoise.pxi"
include "fusion/detail.pxi"
include "fusion/sage.pxi"
include "fusion/estimate.pxi"
include "fusion/edges.pxi"
include "models/evidence.pxi"
include "fusion/levels.pxi"
include "matching/overlap.pxi"
include "matching/peaks.pxi"
include "matching/patches.pxi"
include "stitching/blend.pxi"
include "exported.pxi"
