/* Whole jobs through the C interface, for extending.py. Images are packed floats. */
#include <jrf.h>
#include <stdlib.h>
#include <string.h>

int run(const char *job, float *pixels, int count, int rows, int columns, float *fused) {
  jrf_image *images = calloc(count, sizeof *images), lent = {0};
  for (int i = 0; i < count; i++) {
    images[i] = (jrf_image){pixels + (size_t)i * rows * columns, JRF_FLOAT32, 2, {rows, columns}};
  }
  jrf_options options = {.threads = 1, .transform = "rigid", .grid = {3, 3}};
  jrf_result *result = NULL;
  jrf_mosaic *mosaic = NULL;
  int status = jrf_open(NULL);
  if (!strcmp(job, "fuse")) {
    status |= jrf_fuse(images, count, &options, &(jrf_image){fused, JRF_FLOAT32, 2, {rows, columns}});
  } else if (!strcmp(job, "mosaic")) {
    status |= jrf_stitch(images, count, &options, &mosaic) || jrf_get_mosaic(mosaic, &lent);
  } else {
    status |= jrf_register(images, count, &options, &result);
    if (!strcmp(job, "resample")) status |= jrf_get_aligned(result, 1, &lent);
  }
  jrf_free_result(result);
  jrf_free_mosaic(mosaic);
  free(images);
  return status;
}
