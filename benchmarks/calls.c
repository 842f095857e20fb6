/* Whole jobs through the C interface, on packed images of bytes or floats. */
#include <jrf.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define IS(text) !strcmp(job, text)

int run(const char *job, const char *name, char *pixels, int size, int count, int rows,
        int columns, void *fused) {
  jrf_image *images = calloc(count, sizeof *images), lent = {0};
  jrf_image out = {fused, size == 1 ? JRF_UINT8 : JRF_FLOAT32, 2, {rows, columns}};
  for (int i = 0; i < count; i++) {
    images[i] = out;
    images[i].data = pixels + (size_t)i * rows * columns * size;
  }
  jrf_options options = {.threads = 1, .grid = {sqrt(count), sqrt(count)}, .overlap = 0.1};
  jrf_result *result = NULL;
  jrf_mosaic *mosaic = NULL;
  double score;
  int status = jrf_open(NULL);
  if (IS("fuse")) {
    options.fusion = name;
    status |= jrf_fuse(images, count, &options, &out);
  } else if (IS("score")) {
    status |= jrf_score(images, count - 1, images + count - 1, name, &options, &score);
  } else if (IS("place") || IS("mosaic")) {
    options.placement = name;
    status |= jrf_stitch(images, count, &options, &mosaic);
    if (IS("mosaic")) status |= jrf_get_mosaic(mosaic, &lent);
  } else {
    options.method = IS("method") ? name : NULL;
    options.transform = IS("method") ? "rigid" : name;
    status |= jrf_register(images, count, &options, &result);
    if (IS("resample")) status |= jrf_get_aligned(result, 1, &lent);
  }
  jrf_free_result(result);
  jrf_free_mosaic(mosaic);
  free(images);
  return status;
}
