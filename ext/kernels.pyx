# cython: language_level=3, wraparound=False, cdivision=True
# cython: initializedcheck=False, auto_pickle=False
"""Every compiled loop of jrf. This one source is built once for each vector level.

The loops are plain Cython that the C compiler vectorises. No sum is left for it to reorder, so
every level gives the same bits. A 2-D image is a volume of depth 1. A kernel that takes `part` and
`parts` does that share of its job, and its output does not depend on how the job was shared.
"""

include "arithmetic.pxi"
include "filters.pxi"
include "tiles.pxi"
include "places.pxi"
include "warp.pxi"
include "windows.pxi"
include "covariance.pxi"
include "motion.pxi"
include "deform.pxi"
include "mixture.pxi"
include "formation.pxi"
include "orientation.pxi"
include "impulses.pxi"
include "denoise.pxi"
include "detail.pxi"
include "sage.pxi"
include "edges.pxi"
include "evidence.pxi"
include "levels.pxi"
include "overlap.pxi"
include "summits.pxi"
include "blend.pxi"
include "exported.pxi"
