// Calls the two kernels that export.py writes, in C that any system compiles. Returns 0 if all is well.
#include <math.h>
#include <stdio.h>
#include <string.h>
#include "layer.h"
#include "lookup.h"

#define CHECK(condition) \
  if (!(condition)) return printf("line %d failed: %s\n", __LINE__, tensorlang_last_error()), 1

enum { M = 300, K = 96, N = 80 };
static float a[M * K], c[M * N];

int main(void) {
  int64_t places[3] = {2, 0, 1};
  float picked[3];
  for (int n = 0; n < M * K; n++) a[n] = n % 7 - 3;
  CHECK(tensorlang_set_num_threads(3) == TENSORLANG_OK);
  CHECK(tl_layer(a, c, M) == TENSORLANG_OK);
  for (int n = 0; n < M * N; n++) {
    float sum = 0;
    for (int k = 0; k < K; k++) sum += a[n / N * K + k] * ((k * N + n % N) % 5);
    CHECK(c[n] == sum);
  }
  CHECK(tl_lookup(a, places, 0.5f, picked, 3, 3) == TENSORLANG_OK);
  for (int n = 0; n < 3; n++) CHECK(fabs(picked[n] - 0.5 * sin(a[places[n]])) < 1e-6);
  places[1] = 9;
  CHECK(tl_lookup(a, places, 0.5f, picked, 3, 3) == TENSORLANG_BOUNDS_ERROR);
  CHECK(strstr(tensorlang_last_error(), "9"));
  CHECK(tl_layer(a, c, -1) == TENSORLANG_ARGUMENT_ERROR);
  CHECK(strstr(tensorlang_last_error(), "-1"));
  tensorlang_stop_threads();
  puts("The exported kernels link and run.");
  return 0;
}
