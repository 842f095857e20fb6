/* jrf's C interface. `jrf config` says how to compile and link with it.
 *
 * Every function may be called from any thread, and from several at once. Only a function that
 * frees a handle needs the others to have finished with it. Indices are in array order: (row,
 * column), or (plane, row, column). Matrices are row-major, (ndim + 1) x (ndim + 1).
 */
#ifndef JRF_H
#define JRF_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum jrf_status {
  JRF_OK = 0,
  JRF_BAD_INPUT, /* an image, a file or an option cannot be used */
  JRF_CANCELLED, /* by the progress callback */
  JRF_NO_MEMORY,
  JRF_NOT_OPEN, /* jrf_open has failed, or has not been called */
  JRF_FAULT     /* in jrf or a plugin */
} jrf_status;

typedef enum jrf_type {
  JRF_UINT8 = 1, JRF_INT8, JRF_UINT16, JRF_INT16, JRF_UINT32, JRF_INT32, JRF_FLOAT32, JRF_FLOAT64
} jrf_type;

/* Pixels that someone else owns. Start from zeros, and set what applies. NaN is missing.
 *
 * As an output, an image with `data` is filled. It must have the right shape and channels, and
 * either the right type or a floating one, in which missing pixels are NaN and not 0. One whose
 * `data` is NULL is set to describe the handle's own pixels, which last until that is freed.
 */
typedef struct jrf_image {
  void *data; /* the first pixel */
  jrf_type type;
  int ndim; /* 2 or 3 */
  ptrdiff_t shape[3];
  ptrdiff_t strides[3];     /* in bytes, of either sign; all 0 if packed, with channels innermost */
  int channels;             /* 0 means 1 */
  ptrdiff_t channel_stride; /* in bytes, if there are strides */
  int rgb;                  /* whether 3 or 4 channels are RGB or RGBA */
  const double *affine;     /* from indices to world coordinates, or NULL */
} jrf_image;

/* Called on the thread that made the call. To cancel that, return other than 0. */
typedef int (*jrf_progress)(const char *stage, double done, void *context);

/* The library's options of these names. Zeros, or no options at all, give its defaults. Names may
 * be a plugin's. Each function reads those that it has.
 */
typedef struct jrf_options {
  int threads;
  const char *max_memory; /* as in "2GiB" */
  jrf_progress progress;
  void *context;
  const int *channel;
  /* jrf_register */
  const char *transform, *method, *mixture, *frame;
  int reference;
  unsigned seed;
  const jrf_image *masks; /* one for each image, with NULL `data` for none */
  const double *initial;  /* a matrix for each image */
  /* jrf_register and jrf_fuse */
  const char *fusion;
  /* jrf_fuse */
  const double *weights;
  int polarity;
  /* jrf_stitch */
  const double *positions; /* ndim for each tile; or else a grid */
  int grid[2];
  double overlap;
  const char *order, *placement;
  int rotation, no_gains, no_flat;
} jrf_options;

/* For a tile, these stand for good, unverifiable and bad. */
typedef enum jrf_trust { JRF_TRUSTED = 0, JRF_DOUBTFUL, JRF_FAILED } jrf_trust;

typedef struct jrf_verdict {
  jrf_trust status;
  double error;       /* in pixels */
  const char *reason; /* lasts until the result is freed */
} jrf_verdict;

typedef struct jrf_result jrf_result;
typedef struct jrf_mosaic jrf_mosaic;

/* Start Python as this interpreter would, or join the one that is running. With NULL, it is the
 * `python3` on the path. Later calls do nothing, and Python is never shut down.
 */
jrf_status jrf_open(const char *python);

/* Why this thread's last failed call failed, in UTF-8. It lasts until its next one. */
const char *jrf_error(void);

/* Align images. Their pixels are not copied: keep them unchanged until the result is freed. An
 * alignment that cannot be trusted is no error, so read the verdicts.
 */
jrf_status jrf_register(
  const jrf_image *images, int count, const jrf_options *options, jrf_result **result
);
jrf_status jrf_get_verdict(const jrf_result *result, int image, jrf_verdict *verdict);
/* From the reference's world coordinates to the image's. A deformation has no matrix. */
jrf_status jrf_get_transform(const jrf_result *result, int image, double *matrix);
/* `count` points of ndim indices each, from one image to another. `moved` may be `points`. */
jrf_status jrf_map_points(
  const jrf_result *result, int source, int target, const double *points, size_t count,
  double *moved
);
jrf_status jrf_get_aligned(const jrf_result *result, int image, jrf_image *out);
jrf_status jrf_get_fused(const jrf_result *result, jrf_image *out);
/* What the fusion rule found besides: "depth", "uncertainty", "alpha" or "beta". */
jrf_status jrf_get_map(const jrf_result *result, const char *name, jrf_image *out);
/* Move another image as `source` was moved: "auto" (or NULL), "cubic", "linear", "nearest" or
   "label". */
jrf_status jrf_apply(
  const jrf_result *result, int source, const jrf_image *image, const char *interpolation,
  const jrf_image *out
);
jrf_status jrf_save(const jrf_result *result, const char *folder, int overwrite);
jrf_status jrf_load(const char *folder, jrf_result **result);
void jrf_free_result(jrf_result *result);

/* Fuse aligned images. The result is JRF_UINT8 if they all are, or else JRF_FLOAT32 from 0 to 1.
 * It has 3 channels if any is RGB. "mean", "estimate" and "focus" keep the type and channels.
 */
jrf_status jrf_fuse(
  const jrf_image *images, int count, const jrf_options *options, const jrf_image *out
);
/* Likewise, and with one of the maps that jrf_get_map names. */
jrf_status jrf_fuse_with_map(
  const jrf_image *images, int count, const jrf_options *options, const jrf_image *out,
  const char *name, const jrf_image *map
);
/* Put the image's bands on the first guide's grid, with the guides' detail. If `align` is not 0
 * they are registered first, and `status`, unless it is NULL, gets the verdict.
 */
jrf_status jrf_sharpen(
  const jrf_image *image, const jrf_image *guides, int count, int align,
  const jrf_options *options, const jrf_image *out, jrf_trust *status
);
jrf_status jrf_score(
  const jrf_image *sources, int count, const jrf_image *fused, const char *metric,
  const jrf_options *options, double *value
);

/* Place tiles. Their pixels are not copied: keep them unchanged until the mosaic is freed. */
jrf_status jrf_stitch(
  const jrf_image *tiles, int count, const jrf_options *options, jrf_mosaic **mosaic
);
/* The matrix leads from the tile's indices to the mosaic's. */
jrf_status jrf_get_tile(const jrf_mosaic *mosaic, int tile, double *matrix, jrf_trust *status);
jrf_status jrf_get_mosaic(const jrf_mosaic *mosaic, jrf_image *out);
void jrf_free_mosaic(jrf_mosaic *mosaic);

#ifdef __cplusplus
}
#endif
#endif
