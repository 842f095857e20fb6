// Registers and fuses two views of a made-up scene, and writes fused.pgm.
// Usage: align [transform [fusion rule]]
#include <jrf.h>

#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <memory>
#include <random>
#include <vector>

constexpr int rows = 240, columns = 320;
using Pixels = std::vector<std::uint8_t>;

// Soft discs, as a sensor with this contrast sees them from this far down and to the right.
Pixels view(double contrast, double down, double right) {
  std::minstd_rand random(1);
  std::vector<double> light(rows * columns);
  for (int disc = 0; disc < 150; ++disc) {
    double y = random() % rows - down, x = random() % columns - right, radius = 4 + random() % 12;
    for (int i = 0; i < rows * columns; ++i) {
      light[i] += 1 / (1 + std::exp(std::hypot(i / columns - y, i % columns - x) - radius));
    }
  }
  Pixels pixels;
  for (double each : light) pixels.push_back(std::uint8_t(128 + contrast * std::tanh(each / 2)));
  return pixels;
}

jrf_image over(Pixels &pixels) {
  jrf_image image{};
  image.data = pixels.data();
  image.type = JRF_UINT8;
  image.ndim = 2;
  image.shape[0] = rows;
  image.shape[1] = columns;
  return image;
}

void check(jrf_status status) {
  if (status == JRF_OK) return;
  std::fprintf(stderr, "%s\n", jrf_error());
  std::exit(status);
}

int main(int count, char **arguments) {
  Pixels first = view(120, 0, 0), second = view(-90, 3.25, -5.5), fused(rows * columns);
  jrf_image images[] = {over(first), over(second)}, out = over(fused);
  jrf_options options{};
  options.transform = count > 1 ? arguments[1] : "rigid";
  options.fusion = count > 2 ? arguments[2] : nullptr;

  check(jrf_open(JRF_PYTHON));
  jrf_result *result;
  check(jrf_register(images, 2, &options, &result));
  std::unique_ptr<jrf_result, decltype(&jrf_free_result)> owner(result, jrf_free_result);

  jrf_verdict verdict;
  double point[] = {100, 100};
  check(jrf_get_verdict(result, 1, &verdict));
  check(jrf_map_points(result, 1, 0, point, 1, point));
  check(jrf_get_fused(result, &out));

  std::printf("The second view's (100, 100) is the first's (%.2f, %.2f).\n", point[0], point[1]);
  std::printf("%s\n", verdict.reason);
  std::ofstream file("fused.pgm", std::ios::binary);
  file << "P5 " << columns << ' ' << rows << " 255\n";
  file.write(reinterpret_cast<const char *>(fused.data()), fused.size());
  return verdict.status == JRF_TRUSTED ? 0 : 1;
}
