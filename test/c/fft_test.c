/* The fft routine against the transform's definition. */
#include <complex.h>
#include <math.h>

#include "routines.h"

/* Fills `out` from `in`, with no threshold unless `eps` is positive. */
static void fft(matrix out, matrix in, bool inverse, double eps) {
  u64 bits;
  memcpy(&bits, &eps, sizeof bits);
  CHECK(run_routine("fft", (matrix[NXS_MAX_CORES]){out, in},
                    (int64_t[NXS_MAX_OPTIONS]){inverse, (int64_t)(bits >> 32), (u32)bits}));
}

static c128 by_definition(matrix in, int64_t n, int64_t k, bool inverse) {
  long double _Complex sum = 0;
  for (int64_t j = 0; j < nxs_min(n, in.columns); j++) {
    double angle = (inverse ? 2 : -2) * M_PI * (double)(j * k % n) / (double)n;
    sum += at(in, 0, j) * nxs_complex(cos(angle), sin(angle));
  }
  return (c128)(inverse ? sum / n : sum);
}

/* Checks every `step`th result. */
static void check_length(nxs_type from, nxs_type to, int64_t given, int64_t n, int64_t step) {
  matrix in = random_matrix(from, 1, given), out = new_matrix(to, 1, n);
  for (int inverse = 0; inverse < 2; inverse++) {
    fft(out, in, inverse, 0);
    double bound = (to == NXS_C64 ? 2e-7 : 1e-14) * sqrt((double)n) / (inverse ? (double)n : 1);
    for (int64_t k = 0; k < n; k += step)
      CHECK(cabs(at(out, 0, k) - by_definition(in, n, k, inverse)) <= bound);
  }
  free_matrices();
}

static void every_short_length(void) {
  for (int64_t n = 1; n <= 200; n++)
    check_length(NXS_C128, NXS_C128, n, n, 1);
}

/* A quadratic transform of the primes would take minutes. */
static void long_lengths(void) {
  const int64_t lengths[] = {1000, 2048, 3721, 4489, 19683, 30030, 65536, 65537, 200003};
  for (int i = 0; i < 9; i++)
    check_length(NXS_C128, NXS_C128, lengths[i], lengths[i], lengths[i] / 7);
}

static void every_type_cut_and_padded(void) {
  for (int i = 0; i < INEXACT_TYPES; i++) {
    check_length(inexact_types[i], NXS_C64, 30, 12, 1);
    check_length(inexact_types[i], NXS_C128, 30, 67, 1);
    check_length(inexact_types[i], NXS_C64, 9001, 10000, 997);
  }
}

static void small_parts_become_zero(void) {
  matrix in = new_matrix(NXS_C128, 1, 1), out = new_matrix(NXS_C128, 1, 1);
  put(in, 0, 0, nxs_complex(-0.1, 0.2));
  fft(out, in, false, 0.1);
  CHECK(at(out, 0, 0) == nxs_complex(0, 0.2) && !signbit(creal(at(out, 0, 0))));
  free_matrices();
}

static void nan_spreads(void) {
  matrix in = random_matrix(NXS_F32, 1, 67), out = new_matrix(NXS_C64, 1, 67);
  put(in, 0, 3, NAN);
  fft(out, in, false, 1e-10);
  CHECK(all_nan(out));
  free_matrices();
}

static void refuses_other_types(void) {
  const nxs_type pairs[][2] = {{NXS_F32, NXS_F32}, {NXS_C64, NXS_S32}, {NXS_C64, NXS_F16}};
  for (int i = 0; i < 3; i++) {
    nxs_problem p = {find_routine("fft"), .core = {{pairs[i][0], 1, 4}, {pairs[i][1], 1, 4}}};
    CHECK(!p.routine->accepts(&p));
  }
}

int main(void) {
  for (routine_isa = 0; nxs_isa_at(routine_isa); routine_isa++) {
    RUN(every_short_length);
    RUN(long_lengths);
    RUN(every_type_cut_and_padded);
    RUN(small_parts_become_zero);
    RUN(nan_spreads);
  }
  routine_isa = 0;
  RUN(refuses_other_types);
  return finish();
}
