/* A program that embeds jrf, for test_c.py. Usage: host PYTHON SCENE COUNT < images > doubles */
#include <jrf.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SIDE 128
#define CHECK(holds) \
  if (!(holds)) fprintf(stderr, "line %d: %s\n", __LINE__, jrf_error()), exit(1)
#define OK(call) CHECK((call) == JRF_OK)
#define FAILS(call, status, text) CHECK((call) == (status) && strstr(jrf_error(), text))

static uint16_t pixels[4][SIDE][SIDE];
static double doubles[SIDE][SIDE];
static jrf_image images[4], plain_out = {.data = doubles, JRF_FLOAT64, 2, {SIDE, SIDE}};
static int count;
static const char *python;
static jrf_result *shared;

static void put(const double *values, size_t n) { fwrite(values, sizeof(double), n, stdout); }

static double at(const jrf_image *image, int row, int column) {
  char *pixel = (char *)image->data + row * image->strides[0] + column * image->strides[1];
  return image->type == JRF_UINT16 ? *(uint16_t *)pixel : *(float *)pixel;
}

static void put_image(const jrf_image *image) {
  for (int row = 0; row < image->shape[0]; row++) {
    for (int column = 0; column < image->shape[1]; column++) {
      put(&(double){at(image, row, column)}, 1);
    }
  }
}

static void registration(void) {
  jrf_image turned[4], lent = {0};
  for (int i = 0; i < count; i++) {
    turned[i] = (jrf_image){.data = pixels[i][SIDE - 1], JRF_UINT16, 2, {SIDE, SIDE}, {2, -2 * SIDE}};
  }
  jrf_result *result, *loaded;
  jrf_verdict verdict;
  double matrix[9], points[] = {40, 50, 40, 50};
  OK(jrf_register(turned, count, &(jrf_options){.transform = "rigid", .reference = 1}, &result));
  OK(jrf_get_transform(result, 2, matrix));
  OK(jrf_get_verdict(result, 2, &verdict));
  CHECK(verdict.status == JRF_TRUSTED && strstr(verdict.reason, "agree"));
  OK(jrf_save(result, "out", 0));
  OK(jrf_load("out", &loaded));
  OK(jrf_map_points(result, 2, 0, points, 1, points));
  OK(jrf_map_points(loaded, 2, 0, points + 2, 1, points + 2));
  put(matrix, 9);
  put(&verdict.error, 1);
  put(points, 4);
  OK(jrf_get_aligned(result, 2, &plain_out));
  put(doubles[0], SIDE * SIDE);
  OK(jrf_get_fused(result, &lent));
  put_image(&lent);
  static uint16_t wide[SIDE][SIDE][2];
  jrf_image sparse = {.data = wide, JRF_UINT16, 2, {SIDE, SIDE}, {4 * SIDE, 4}};
  OK(jrf_apply(loaded, 2, &images[0], "label", &sparse));
  put_image(&sparse);
  jrf_free_result(result);
  jrf_free_result(loaded);
}

static void fusion(void) {
  double score;
  jrf_options options = {.fusion = "mean", .weights = (double[]){1, 2, 3}};
  OK(jrf_fuse(images, count, &options, &plain_out));
  OK(jrf_score(images, count, &plain_out, "frequency", NULL, &score));
  put(doubles[0], SIDE * SIDE);
  put(&score, 1);
  jrf_image second = plain_out, coarse = images[0];
  static double others[SIDE][SIDE];
  second.data = others;
  options = (jrf_options){.fusion = "estimate", .mixture = "gaussian"};
  OK(jrf_fuse_with_map(images, count, &options, &plain_out, "uncertainty", &second));
  put(doubles[0], SIDE * SIDE);
  put(others[0], SIDE * SIDE);
  coarse.shape[0] = coarse.shape[1] = SIDE / 2;
  coarse.strides[0] = 4 * SIDE, coarse.strides[1] = 4;
  OK(jrf_sharpen(&coarse, images, 1, 0, NULL, &plain_out, NULL));
  put(doubles[0], SIDE * SIDE);
}

static void stitching(void) {
  jrf_mosaic *mosaic;
  jrf_image lent = {0};
  jrf_trust status;
  double matrix[9];
  OK(jrf_stitch(images, count, &(jrf_options){.grid = {2, 2}}, &mosaic));
  OK(jrf_get_tile(mosaic, 3, matrix, &status));
  CHECK(status == JRF_TRUSTED);
  OK(jrf_get_mosaic(mosaic, &lent));
  put(matrix, 9);
  put((double[]){lent.shape[0], lent.shape[1]}, 2);
  put_image(&lent);
  jrf_free_mosaic(mosaic);
}

static void *sum_fusion(void *total) {
  jrf_result *own = shared;
  jrf_image lent = {0};
  OK(jrf_open(python));
  if (!shared) OK(jrf_register(images, count, &(jrf_options){.transform = "affine"}, &own));
  OK(jrf_get_fused(own, &lent));
  for (int i = 0; i < SIDE * SIDE; i++) *(double *)total += at(&lent, i / SIDE, i % SIDE);
  CHECK(*jrf_error() == 0); /* another thread's error is not this one's */
  if (!shared) jrf_free_result(own);
  return NULL;
}

static void threads(void) {
  CHECK(jrf_load("out", &shared) == JRF_NOT_OPEN);
  for (int round = 0; round < 2; round++) {
    pthread_t workers[4];
    double totals[4] = {0};
    for (int i = 0; i < 4; i++) pthread_create(workers + i, NULL, sum_fusion, totals + i);
    for (int i = 0; i < 4; i++) pthread_join(workers[i], NULL);
    put(totals, 4);
    OK(jrf_register(images, count, &(jrf_options){.transform = "affine"}, &shared));
  }
}

static void errors(void) {
  jrf_result *result = (jrf_result *)1;
  jrf_verdict verdict;
  double matrix[9];
  FAILS(jrf_register(images, 1, NULL, &result), JRF_BAD_INPUT, "At least 2");
  CHECK(result == NULL);
  FAILS(jrf_register(NULL, 2, NULL, &result), JRF_BAD_INPUT, "images is NULL");
  FAILS(jrf_register(images, 2, NULL, NULL), JRF_BAD_INPUT, "NULL");
  FAILS(jrf_get_verdict(NULL, 0, &verdict), JRF_BAD_INPUT, "NULL");
  jrf_options options = {.transform = "elastic"};
  FAILS(jrf_register(images, 2, &options, &result), JRF_BAD_INPUT, "no transform model 'elastic'");
  jrf_image pair[] = {images[0], images[1]};
  pair[1].strides[0] = 2 * SIDE;
  FAILS(jrf_register(pair, 2, NULL, &result), JRF_BAD_INPUT, "images[1]: Its strides");
  pair[1] = (jrf_image){.data = pixels};
  FAILS(jrf_fuse(pair, 2, NULL, &plain_out), JRF_BAD_INPUT, "Its type is 0");
  FAILS(jrf_fuse(images, 2, NULL, &images[2]), JRF_BAD_INPUT, "float32");
  /* A blank image is no error, and prints no warning. */
  options.transform = "bspline";
  OK(jrf_register(images, 4, &options, &result));
  OK(jrf_get_verdict(result, 3, &verdict));
  CHECK(verdict.status == JRF_FAILED);
  FAILS(jrf_get_verdict(result, 4, &verdict), JRF_BAD_INPUT, "from 0 to 3");
  FAILS(jrf_get_transform(result, 1, matrix), JRF_BAD_INPUT, "no matrix");
  jrf_free_result(result);
  jrf_free_result(NULL);
}

static int stop_later(const char *stage, double done, void *caller) {
  CHECK(*stage && 0 <= done && done <= 1 && pthread_equal(pthread_self(), *(pthread_t *)caller));
  return done > 0;
}

static void cancel(void) {
  jrf_result *result;
  pthread_t caller = pthread_self();
  jrf_options options = {.threads = 3, .progress = stop_later, .context = &caller};
  FAILS(jrf_register(images, count, &options, &result), JRF_CANCELLED, "cancelled");
  FAILS(jrf_fuse(images, count, &options, &plain_out), JRF_CANCELLED, "cancelled");
  OK(jrf_register(images, count, NULL, &result));
  jrf_free_result(result);
}

int main(int n_arguments, char **arguments) {
  CHECK(n_arguments == 4);
  const char *scene = arguments[2];
  python = arguments[1];
  count = fread(pixels, sizeof pixels[0], atoi(arguments[3]), stdin);
  for (int i = 0; i < 4; i++) images[i] = (jrf_image){.data = pixels[i], JRF_UINT16, 2, {SIDE, SIDE}};
  if (!strcmp(scene, "threads")) return threads(), 0;
  if (!strcmp(scene, "unopened")) {
    FAILS(jrf_open(python), JRF_NOT_OPEN, "No module named 'jrf'");
    return 0;
  }
  signal(SIGINT, SIG_DFL); /* which Python would take for its own */
  OK(jrf_open(python));
  if (!strcmp(scene, "register")) registration();
  if (!strcmp(scene, "fuse")) fusion();
  if (!strcmp(scene, "stitch")) stitching();
  if (!strcmp(scene, "errors")) errors();
  if (!strcmp(scene, "cancel")) cancel();
  CHECK(signal(SIGINT, SIG_DFL) == SIG_DFL && signal(SIGTERM, SIG_DFL) == SIG_DFL);
  return 0;
}
