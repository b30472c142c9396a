/* The fft routine against the transform's definition. */
#include <complex.h>
#include <float.h>
#include <math.h>

#include "routines.h"

enum { FORWARD, INVERSE, INVERSE_OF_HALF };

/* Fills each row of `out` from that of `in`, with no threshold unless `eps` is positive. */
static void fft(matrix out, matrix in, int kind, int64_t n, double eps) {
  u64 bits;
  memcpy(&bits, &eps, sizeof bits);
  routine_members = in.rows;
  CHECK(run_routine("fft", (matrix[NXS_MAX_CORES]){out, in},
                    (int64_t[NXS_MAX_OPTIONS]){kind, n, (int64_t)(bits >> 32), (u32)bits}));
}

static c128 signal_at(matrix in, int64_t row, int kind, int64_t n, int64_t j) {
  if (kind == INVERSE_OF_HALF && 2 * j > n) return conj(signal_at(in, row, kind, n, n - j));
  return j < in.columns ? at(in, row, j) : 0;
}

/* The largest error so far, by precision, in the units of docs/numerics.md. */
static double worst[2];

/* Checks every `step`th result. The error is relative to the root mean square of the transform. */
static void check_kind(matrix out, matrix in, int kind, int64_t n, int64_t step,
                       const long double _Complex *roots) {
  bool wide = nxs_real_type(out.type) == NXS_F64;
  c128 *signal = (void *)garbage((size_t)n * sizeof *signal);
  fft(out, in, kind, n, 0);
  for (int64_t row = 0; row < in.rows; row++) {
    double squares = 0, errors = 0, checked = 0, scale = kind ? (double)n : 1;
    for (int64_t j = 0; j < n; j++) {
      signal[j] = signal_at(in, row, kind, n, j);
      squares += creal(signal[j] * conj(signal[j]));
    }
    for (int64_t k = 0; k < out.columns; k += step) {
      checked++;
      long double _Complex sum = 0;
      for (int64_t j = 0, power = 0; j < n; j++, power += power + k < n ? k : k - n)
        sum += signal[j] * roots[kind && power ? n - power : power];
      if (!nxs_is_complex(out.type)) sum = creall(sum);
      errors += pow((double)cabsl(at(out, row, k) * (long double)scale - sum), 2);
    }
    double error = sqrt(errors / checked / squares) / (wide ? DBL_EPSILON : FLT_EPSILON);
    worst[wide] = fmax(worst[wide], error);
    if (!CHECK(error <= 4)) printf("%g at length %d of kind %d\n", error, (int)n, kind);
  }
  free(signal);
}

/* Complex and real signals, with all of their spectrum and with half, and real results. */
static void check_length(nxs_type type, int64_t rows, int64_t given, int64_t n, int64_t step) {
  nxs_type real = nxs_real_type(type);
  long double _Complex *roots = (void *)garbage((size_t)n * sizeof *roots);
  for (int64_t k = 0; k < n; k++)
    roots[k] = cexpl(-8 * atanl(1) * I * k / n);
  matrix signal = random_matrix(type, rows, given), samples = random_matrix(real, rows, given);
  for (int kind = FORWARD; kind <= INVERSE_OF_HALF; kind++) {
    check_kind(new_matrix(real, rows, n), signal, kind, n, step, roots);
    if (kind == INVERSE_OF_HALF) break;
    check_kind(new_matrix(type, rows, n), signal, kind, n, step, roots);
    check_kind(new_matrix(type, rows, kind ? n : n / 2 + 1), samples, kind, n, step, roots);
  }
  free(roots);
  free_matrices();
}

static void every_short_length(void) {
  for (int64_t n = 1; n <= 200; n++)
    check_length(n % 3 ? NXS_C128 : NXS_C64, 1, n, n, 1);
}

static void rows_share_vectors(void) {
  const int64_t lengths[] = {1, 2, 6, 16, 35, 64, 67, 134, 400, 512};
  for (int i = 0; i < 20; i++)
    check_length(i % 2 ? NXS_C128 : NXS_C64, 11, lengths[i / 2], lengths[i / 2], 1 + i / 2);
}

static void columns_keep_the_same_bound(void) {
  const int64_t lengths[] = {2, 35, 144, 480, 1331, 2048};
  routine_on_columns = true;
  for (int i = 0; i < 12; i++) {
    int64_t n = lengths[i / 2];
    check_length(i % 2 ? NXS_C128 : NXS_C64, n < 200 ? 35 : 2, n + i % 3, n, 1 + n / 20);
  }
  routine_on_columns = false;
}

/* A quadratic transform of the primes would take minutes. */
static void long_lengths(void) {
  const int64_t lengths[] = {1000, 2048, 3721, 4489, 19683, 30030, 65536, 65537, 200003};
  for (int i = 0; i < 9; i++) {
    check_length(NXS_C128, 1, lengths[i], lengths[i], lengths[i] / 7);
    if (i < 8) check_length(NXS_C64, 1, lengths[i], lengths[i], lengths[i] / 7);
  }
}

static void every_type_cut_and_padded(void) {
  for (nxs_type type = NXS_C64; type <= NXS_C128; type++) {
    check_length(type, 3, 30, 12, 1);
    check_length(type, 3, 31, 12, 1);
    check_length(type, 3, 5, 12, 1);
    check_length(type, 3, 71, 60, 1);
    check_length(type, 3, 21, 60, 1);
    check_length(type, 3, 30, 67, 1);
    check_length(type, 1, 9001, 10000, 997);
  }
}

static void small_parts_become_zero(void) {
  matrix in = new_matrix(NXS_C128, 1, 1), out = new_matrix(NXS_C128, 1, 1);
  put(in, 0, 0, nxs_complex(-0.1, 0.2));
  fft(out, in, FORWARD, 1, 0.1);
  CHECK(at(out, 0, 0) == nxs_complex(0, 0.2) && !signbit(creal(at(out, 0, 0))));
  free_matrices();
}

static void nan_spreads_only_along_its_row(void) {
  matrix in = random_matrix(NXS_F32, 2, 67), out = new_matrix(NXS_C64, 2, 67);
  put(in, 0, 3, NAN);
  fft(out, in, FORWARD, 67, 1e-10);
  CHECK(all_nan((matrix){NXS_C64, 1, 67, out.data}) && isfinite(cabs(at(out, 1, 3))));
  free_matrices();
}

static void refuses_other_types_and_sizes(void) {
  const int cases[][4] = {{NXS_F32, NXS_F32, 0, 4}, {NXS_C64, NXS_S32, 0, 4},
                          {NXS_C64, NXS_F16, 0, 4}, {NXS_C64, NXS_F64, 0, 4},
                          {NXS_C64, NXS_C64, 2, 4}, {NXS_C64, NXS_C64, 0, 3},
                          {NXS_F32, NXS_C64, 3, 4}, {NXS_F32, NXS_C64, 2, 5}};
  for (int i = 0; i < 8; i++) {
    nxs_problem p = {find_routine("fft"), .core = {{cases[i][0], 1, 4}, {cases[i][1], 1, 4}},
                     .option = {cases[i][2], cases[i][3]}};
    CHECK(!p.routine->accepts(&p));
  }
}

int main(void) {
  for (routine_isa = 0; nxs_isa_at(routine_isa); routine_isa++) {
    RUN(every_short_length);
    RUN(rows_share_vectors);
    RUN(columns_keep_the_same_bound);
    RUN(long_lengths);
    RUN(every_type_cut_and_padded);
    RUN(small_parts_become_zero);
    RUN(nan_spreads_only_along_its_row);
  }
  routine_isa = 0;
  RUN(refuses_other_types_and_sizes);
  printf("largest errors: %.2f in f32, %.2f in f64\n", worst[0], worst[1]);
  return finish();
}
