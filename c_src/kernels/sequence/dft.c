/* The kernels transform a column in each lane. Short rows are those columns. A long one takes the
 * four-step method: as a matrix it is transformed down its columns, twiddled, transposed and
 * transformed again. A length with a large prime factor becomes a convolution of a length without
 * one, by Bluestein's identity 2jk = j^2 + k^2 - (k - j)^2. */
#include "kernels/sequence/dft.h"

#include <complex.h>
#include <math.h>
#include <string.h>

#include "kernels/floats.h"

/* The most elements that a vector of any instruction set has. */
enum { MOST_LANES = NXS_ALIGNMENT / sizeof(c64) };
/* A shorter row does not fill the lanes by itself. */
enum { SHORTEST_SIDE = 12 };

/* exp(-2 pi i k / n). Whole quarter turns are taken out first, so they are exact. */
static c128 root(int64_t k, int64_t n) {
  int64_t quarters = (4 * k + n / 2) / n;
  double angle = M_PI_2 * (double)(4 * k - quarters * n) / (double)n;
  c128 result = nxs_complex(cos(angle), -sin(angle));
  for (; quarters > 0; quarters--)
    result = nxs_complex(cimag(result), -creal(result));
  return result;
}

/* Each root is the product of one from each of two short tables, in f64. The fine roots are near 1,
 * so that table holds their differences from it, which round less. */
typedef struct {
  c128 *fine, *coarse;
  int shift;
} root_tables;

static int shift_for(int64_t n) {
  int shift = 4;
  while (n >> shift >> shift)
    shift++;
  return shift;
}

static root_tables tables_for(const nxs_dft *dft, int64_t n) {
  root_tables t = {(c128 *)dft->root_tables, NULL, shift_for(n)};
  t.coarse = t.fine + (INT64_C(1) << t.shift);
  for (int64_t k = 0; k < nxs_min(n, INT64_C(1) << t.shift); k++) {
    c128 power = root(k, n);
    double cosine = creal(power), sine = cimag(power);
    t.fine[k] = nxs_complex(cosine > 0 ? -sine * sine / (1 + cosine) : cosine - 1, sine);
  }
  for (int64_t k = 0; k << t.shift < n; k++)
    t.coarse[k] = root(k << t.shift, n);
  return t;
}

static inline c128 root_in(root_tables t, int64_t k) {
  c128 a = t.coarse[k >> t.shift], b = t.fine[k & ((INT64_C(1) << t.shift) - 1)];
  return a + nxs_complex(creal(a) * creal(b) - cimag(a) * cimag(b),
                         creal(a) * cimag(b) + cimag(a) * creal(b));
}

void nxs_dft_turns(const nxs_dft *dft, char *to, int64_t count, double sign) {
  root_tables t = tables_for(dft, 2 * dft->length);
  NXS_PREEMPTIBLE_FOR(dft->preemption, k, 0, count) {
    c128 power = root_in(t, k);
    nxs_set(dft->type, to, k, nxs_complex(-sign * cimag(power), sign * creal(power)));
  }
}

/* Returns 0 if `n` has no small factor. Eights go last, where they need no twiddles. */
static int64_t radix_of(int64_t n) {
  int twos = __builtin_ctzll((u64)n);
  for (int radix = 3; radix <= nxs_min(n >> twos, NXS_MAX_RADIX); radix += 2)
    if (n % radix == 0) return radix;
  return twos == 0 ? 0 : twos == 1 ? 2 : twos % 3 ? 4 : 8;
}

int64_t nxs_dft_size(int64_t length) {
  int64_t rest = length;
  for (int64_t radix; (radix = radix_of(rest));)
    rest /= radix;
  if (rest == 1) return length;

  int64_t least = 2 * length - 1, eighth = 1;
  while (8 * eighth < least)
    eighth *= 2;
  return eighth * (5 * eighth >= least ? 5 : 6 * eighth >= least ? 6 : 8);
}

/* The shorter side of the squarest matrix, or 1. */
static int64_t side_of(int64_t size) {
  int64_t side = (int64_t)sqrt((double)size);
  while (size % side)
    side--;
  return side < SHORTEST_SIDE ? 1 : side;
}

static void plan_line(const nxs_dft *dft, nxs_fourier_line *line, int64_t length,
                      nxs_pieces *pieces) {
  line->length = length;
  line->roots = nxs_piece(pieces, length * dft->width);
  for (int i = 0; i == 0 || length > 1; i++) {
    line->pass[i].radix = nxs_max(1, radix_of(length));
    line->pass[i].span = length /= line->pass[i].radix;
  }
}

void nxs_dft_plan(nxs_dft *dft, nxs_pieces *pieces) {
  int64_t width = dft->width = nxs_width(dft->type), size = dft->size = nxs_dft_size(dft->length);
  int64_t side = dft->of_columns ? 1 : side_of(size), rows = size / side;
  plan_line(dft, &dft->down, rows, pieces);
  plan_line(dft, &dft->across, side, pieces);
  dft->lanes = nxs_piece(pieces, (NXS_FOURIER_VECTORS + 1) * rows * NXS_ALIGNMENT);
  dft->root_tables = nxs_piece(pieces, (int64_t)sizeof(c128) << (shift_for(2 * size) + 1));
  dft->twiddles = nxs_piece(pieces, side > 1 ? rows * nxs_round_up(side, MOST_LANES) * width : 0);
  dft->chirp = nxs_piece(pieces, size > dft->length ? dft->length * width : 0);
  dft->filter = nxs_piece(pieces, size > dft->length ? size * width : 0);
}

int64_t nxs_dft_rows(const nxs_dft *dft) {
  return dft->across.length > 1 ? 1 : MOST_LANES / (dft->width / (int64_t)sizeof(c64));
}

void nxs_dft_columns(const nxs_dft *dft, nxs_fourier_columns job) {
  int64_t rows = job.line->length, most = NXS_FOURIER_VECTORS * dft->kernels->lanes;
  job.scratch = dft->lanes;
  job.ahead = dft->ahead;
  for (int64_t left = job.columns;
       nxs_may_continue(dft->preemption, (job.columns = nxs_min(left, most)) * rows);) {
    dft->kernels->columns(&job);
    if (!(left -= job.columns)) return;
    job.to.data += most * job.to.column * dft->width;
    job.from.data += most * job.from.column * dft->width;
    if (job.twiddles) job.twiddles += most * rows * dft->width;
  }
}

static void transform(const nxs_dft *dft, nxs_matrix_view to, nxs_matrix_view from, int64_t rows) {
  int64_t down = dft->down.length, across = dft->across.length;
  nxs_matrix_view first_to = {to.data, 1, across > 1 ? down : to.row};
  if (across == 1) {
    nxs_dft_columns(dft, (nxs_fourier_columns){
                             &dft->down, first_to, {from.data, 1, from.row}, .columns = rows});
    return;
  }
  nxs_dft_columns(
      dft, (nxs_fourier_columns){
               &dft->down, first_to, {from.data, across, 1}, across, .twiddles = dft->twiddles});
  nxs_matrix_view result = {to.data, down, 1};
  nxs_dft_columns(dft, (nxs_fourier_columns){&dft->across, result, result, .columns = down});
}

void nxs_dft_copy(const nxs_dft *dft, char *to, const char *from, int64_t count,
                  nxs_fourier_copy how) {
  NXS_PREEMPTIBLE_RANGES(dft->preemption, range, count) {
    int64_t at = range.start * dft->width;
    dft->kernels->copy(to + at, from + (how.reversed ? -at : at), range.end - range.start, &how);
  }
}

void nxs_dft_clear(const nxs_dft *dft, char *data, int64_t start, int64_t end) {
  NXS_PREEMPTIBLE_RANGES(dft->preemption, range, end - start)
    memset(data + start + range.start, 0, (size_t)(range.end - range.start));
}

static void multiply(const nxs_dft *dft, char *data, const char *factors, int64_t count) {
  NXS_PREEMPTIBLE_RANGES(dft->preemption, range, count)
    dft->kernels->multiply(data + range.start * dft->width, factors + range.start * dft->width,
                           range.end - range.start);
}

static char *row_of(const nxs_dft *dft, nxs_matrix_view m, int64_t row) {
  return m.data + row * m.row * dft->width;
}

/* Transforming twice reverses all but the first element. */
static void convolve(const nxs_dft *dft, nxs_matrix_view to, nxs_matrix_view from, int64_t rows) {
  int64_t length = dft->length, width = dft->width;
  for (int64_t row = 0; row < rows; row++) {
    multiply(dft, row_of(dft, from, row), dft->chirp, length);
    nxs_dft_clear(dft, row_of(dft, from, row), length * width, dft->size * width);
  }
  transform(dft, to, from, rows);
  for (int64_t row = 0; row < rows; row++)
    multiply(dft, row_of(dft, to, row), dft->filter, dft->size);
  transform(dft, from, to, rows);
  for (int64_t row = 0; row < rows; row++) {
    char *result = row_of(dft, to, row), *reversed = row_of(dft, from, row);
    memcpy(result, reversed, (size_t)width);
    nxs_dft_copy(dft, result + width, reversed + (dft->size - 1) * width, length - 1,
                 (nxs_fourier_copy){.reversed = true, .divisor = 1});
    multiply(dft, result, dft->chirp, length);
  }
}

void nxs_dft_run(const nxs_dft *dft, nxs_matrix_view to, nxs_matrix_view from, int64_t rows) {
  (dft->size > dft->length ? convolve : transform)(dft, to, from, rows);
}

/* The lanes past the last column repeat it. */
static void prepare_twiddles(const nxs_dft *dft) {
  root_tables t = tables_for(dft, dft->size);
  int64_t lanes = dft->kernels->lanes, rows = dft->down.length, columns = dft->across.length;
  for (int64_t first = 0; first < columns && nxs_may_continue(dft->preemption, rows * lanes);
       first += lanes)
    for (int64_t lane = 0; lane < lanes; lane++)
      for (int64_t row = 0, column = nxs_min(first + lane, columns - 1); row < rows; row++)
        nxs_set(dft->type, dft->twiddles, first * rows + row * lanes + lane,
                root_in(t, row * column));
}

/* Squares are kept modulo the period, so that angles lose no digits and nothing overflows. */
static void prepare_convolution(const nxs_dft *dft, char *taps) {
  int64_t square = 0, period = 2 * dft->length;
  root_tables t = tables_for(dft, period);
  nxs_dft_clear(dft, taps, 0, dft->size * dft->width);
  NXS_PREEMPTIBLE_FOR(dft->preemption, k, 0, dft->length) {
    c128 chirp = root_in(t, square), tap = conj(chirp) / (double)dft->size;
    nxs_set(dft->type, dft->chirp, k, chirp);
    nxs_set(dft->type, taps, k, tap);
    nxs_set(dft->type, taps, k ? dft->size - k : 0, tap);
    square += 2 * k + 1;
    if (square >= period) square -= period;
  }
  transform(dft, (nxs_matrix_view){dft->filter, 0, 1}, (nxs_matrix_view){taps, 0, 1}, 1);
}

void nxs_dft_prepare(const nxs_dft *dft, char *spare) {
  const nxs_fourier_line *lines[] = {&dft->down, &dft->across};
  for (int i = 0; i < 2; i++)
    for (int64_t k = 0, n = lines[i]->length; 2 * k <= n; k++) {
      c128 power = root(k, n);
      nxs_set(dft->type, (char *)lines[i]->roots, k ? n - k : 0, conj(power));
      nxs_set(dft->type, (char *)lines[i]->roots, k, power);
    }
  if (dft->across.length > 1) prepare_twiddles(dft);
  if (dft->size > dft->length) prepare_convolution(dft, spare);
}
