/* The first results of the discrete Fourier transform of a vector, in its own precision. The
 * options are the kind of transform, the length that the vector is cut or padded with zeros to, and
 * the high and the low 32 bits of an f64: a real or imaginary part that is no larger becomes 0. The
 * vector may be real, or else the result, which is then the real part of the whole transform.
 *
 * A real signal of even length is taken as a complex one of half that. Its transform mixes those of
 * the even and the odd elements, which are then untangled. */
#include <math.h>
#include <string.h>

#include "kernels/floats.h"
#include "kernels/sequence/dft.h"
#include "kernels/sequence/fft.h"

/* Untangling a shorter one takes longer than it saves. */
enum { SHORTEST_HALVED = 48 };

/* It heads the scratch, before its arrays. */
typedef struct {
  nxs_dft dft;
  int64_t length, given, kept;
  bool real_input, real_output, inverts, given_half, halved;
  /* Rows before and after the complex transform. */
  nxs_matrix_view before, after;
  char *turns;
  nxs_fourier_copy finish;
  nxs_prefetch ahead;
} plan;

static const nxs_fourier_copy as_is = {.divisor = 1};

static bool is_halved(const nxs_problem *p) {
  return p->option[LENGTH] % 2 == 0 && p->option[LENGTH] >= SHORTEST_HALVED &&
         p->core[INPUT].type != p->core[OUTPUT].type;
}

static void lay_out(plan *f, const nxs_problem *p, nxs_pieces *pieces) {
  nxs_core input = p->core[INPUT], output = p->core[OUTPUT];
  f->length = p->option[LENGTH];
  f->real_input = !nxs_is_complex(input.type);
  f->real_output = !nxs_is_complex(output.type);
  f->inverts = p->option[KIND] != FORWARD;
  f->given_half = p->option[KIND] == INVERSE_OF_HALF;
  f->halved = is_halved(p);
  f->given = nxs_min(input.columns, f->given_half ? f->length / 2 + 1 : f->length);
  f->kept = output.columns;
  f->finish = nxs_fft_finish(p);

  nxs_piece(pieces, sizeof *f);
  f->dft.type = f->real_input ? output.type : input.type;
  f->dft.length = f->length >> f->halved;
  f->dft.of_columns = false;
  nxs_dft_plan(&f->dft, pieces);
  int64_t width = f->dft.width, rows = nxs_dft_rows(&f->dft);
  int64_t before = nxs_max(f->dft.size, f->real_output && !f->given_half ? f->length : 0);
  before = nxs_round_up(before + 1, NXS_ALIGNMENT / width);
  int64_t after = nxs_round_up(f->dft.size + 1, NXS_ALIGNMENT / width);
  f->before = (nxs_matrix_view){nxs_piece(pieces, rows * before * width), before, 1};
  f->after = (nxs_matrix_view){nxs_piece(pieces, rows * after * width), after, 1};
  f->turns = nxs_piece(pieces, f->halved ? (f->length / 4 + 1) * width : 0);
}

static bool accepts(const nxs_problem *p) {
  nxs_core input = p->core[INPUT], output = p->core[OUTPUT];
  int64_t kind = p->option[KIND], length = p->option[LENGTH];
  bool sizes_fit = output.columns > 0 && output.columns <= length && length <= NXS_MAX_ELEMENTS;
  return sizes_fit && nxs_is_inexact(input.type) &&
         nxs_real_type(input.type) == nxs_real_type(output.type) &&
         (nxs_is_complex(output.type) ? kind == FORWARD || kind == INVERSE
                                      : nxs_is_complex(input.type) && output.columns == length &&
                                            kind >= FORWARD && kind <= INVERSE_OF_HALF);
}

static int64_t scratch_bytes(const nxs_problem *p) {
  plan f;
  nxs_pieces pieces = {0};
  lay_out(&f, p, &pieces);
  return pieces.used;
}

static double work(const nxs_problem *p) {
  int64_t length = p->option[LENGTH] >> is_halved(p);
  double size = (double)nxs_dft_size(length);
  return (size > (double)length ? 2 : 1) * size * (2 * log2(size) + 20);
}

static void prepare(const nxs_problem *p, char *scratch) {
  plan *f = (plan *)scratch;
  lay_out(f, p, &(nxs_pieces){scratch, 0});
  f->dft.preemption = p->preemption;
  f->dft.ahead = &f->ahead;
  f->ahead.count = 0;
  f->dft.kernels = f->dft.type == NXS_C64 ? &p->isa->fourier->of_f32 : &p->isa->fourier->of_f64;
  nxs_dft_prepare(&f->dft, f->before.data);
  if (f->halved) nxs_dft_turns(&f->dft, f->turns, f->length / 4 + 1, f->real_input ? -1 : 1);
}

/* Works on the elements from 0 to half the length, both included. */
static void untangle(const plan *f, char *data, double scale) {
  int64_t width = f->dft.width, half = f->dft.length;
  NXS_PREEMPTIBLE_RANGES(f->dft.preemption, range, half / 2 + 1)
    f->dft.kernels->untangle(data + range.start * width, data + (half - range.start) * width,
                             f->turns + range.start * width, range.end - range.start, scale);
}

/* A real result comes from the part of the spectrum that is its own conjugate mirror image. */
static void load_spectrum(const plan *f, char *row, const char *input) {
  const nxs_dft *dft = &f->dft;
  int64_t width = dft->width, n = f->length, half = n / 2;
  nxs_fourier_copy mirror = {.reversed = true, .conjugates = true, .divisor = 1};
  nxs_dft_copy(dft, row, input, f->given,
               (nxs_fourier_copy){.conjugates = f->inverts, .divisor = 1});
  nxs_dft_clear(dft, row, f->given * width, (f->given_half ? half + 1 : n) * width);

  if (f->given_half) {
    memset(row + width / 2, 0, (size_t)width / 2);
    if (f->halved) memset(row + half * width + width / 2, 0, (size_t)width / 2);
    if (!f->halved)
      nxs_dft_copy(dft, row + (half + 1) * width, row + (n - half - 1) * width, n - half - 1,
                   mirror);
  } else if (f->halved) {
    memcpy(row + n * width, row, (size_t)width);
    mirror.adds = true;
    nxs_dft_copy(dft, row, row + n * width, half + 1, mirror);
  }
  if (f->halved) untangle(f, row, f->given_half ? 1 : 0.5);
}

static void load(const plan *f, char *row, const char *input) {
  const nxs_dft *dft = &f->dft;
  int64_t width = dft->width, filled = f->given * width;
  if (f->real_output) {
    load_spectrum(f, row, input);
    return;
  }
  if (f->real_input && !f->halved) {
    NXS_PREEMPTIBLE_RANGES(dft->preemption, range, f->given)
      dft->kernels->from_reals(row + range.start * width, input + range.start * width / 2,
                               range.end - range.start);
  } else {
    filled >>= f->halved;
    nxs_dft_copy(dft, row, input, filled / width, as_is);
    int64_t whole = filled / width * width;
    if (whole < filled) memcpy(row + whole, input + whole, (size_t)width / 2);
  }
  nxs_dft_clear(dft, row, filled, dft->length * width);
}

/* The inverse of a real signal is the conjugate of its transform, and that of any other is the
 * transform with all but its first element reversed. */
static void store(const plan *f, char *output, char *row) {
  const nxs_dft *dft = &f->dft;
  int64_t width = dft->width, n = dft->length;
  nxs_fourier_copy how = f->finish;
  if (f->real_output) {
    nxs_dft_copy(dft, f->halved ? output : row, row, n, how);
    NXS_PREEMPTIBLE_RANGES(dft->preemption, range, f->halved ? 0 : n)
      dft->kernels->to_reals(output + range.start * width / 2, row + range.start * width,
                             range.end - range.start);
    return;
  }

  memcpy(row + n * width, row, (size_t)width);
  if (f->halved) {
    untangle(f, row, 0.5);
    how.conjugates = f->inverts;
    nxs_dft_copy(dft, output, row, nxs_min(n, f->kept), how);
    if (f->kept <= n) return;
    how.conjugates = !f->inverts;
    how.reversed = true;
    nxs_dft_copy(dft, output + n * width, row + n * width, f->kept - n, how);
  } else {
    how.reversed = f->inverts;
    nxs_dft_copy(dft, output, row + (f->inverts ? n * width : 0), f->kept, how);
  }
}

/* While some rows are transformed, the next are fetched, and the place of their own results. */
static void plan_fetching(plan *f, const nxs_members *members, int64_t first, int64_t rows) {
  enum { MOST_BYTES = 128 << 10 };
  const int64_t starts[] = {[OUTPUT] = first, [INPUT] = first + rows};
  f->ahead.count = 2;
  for (int core = OUTPUT; core <= INPUT; core++) {
    int64_t start = nxs_min(starts[core], members->count - 1);
    int64_t bytes = nxs_min(rows, members->count - 1 - start) * members->step[core];
    f->ahead.next[core] = nxs_member(members, core, start);
    f->ahead.end[core] = f->ahead.next[core] + (bytes > 0 && bytes <= MOST_BYTES ? bytes : 0);
  }
}

static void solve_many(const nxs_problem *p, const nxs_members *members, char *scratch) {
  plan *f = (plan *)scratch;
  int64_t width = f->dft.width, most = nxs_dft_rows(&f->dft);
  bool in_place = !f->real_output && f->real_input == f->halved && f->given == f->length &&
                  f->dft.size == f->dft.length && members->step[INPUT] % width == 0;
  for (int64_t first = 0; first < members->count && !p->preemption->stopped; first += most) {
    int64_t rows = nxs_min(most, members->count - first);
    nxs_matrix_view given = {nxs_member(members, INPUT, first), members->step[INPUT] / width, 1};
    for (int64_t i = 0; i < rows && !in_place; i++)
      load(f, f->before.data + i * f->before.row * width, nxs_member(members, INPUT, first + i));
    plan_fetching(f, members, first, rows);
    nxs_dft_run(&f->dft, f->after, in_place ? given : f->before, rows);
    for (int64_t i = 0; i < rows; i++)
      store(f, nxs_member(members, OUTPUT, first + i), f->after.data + i * f->after.row * width);
  }
}

const nxs_routine nxs_fft_routine = {
    .name = "fft",
    .result_count = 1,
    .input_count = 1,
    .option_count = 4,
    .core_rank = {1, 1},
    .accepts = accepts,
    .scratch_bytes = scratch_bytes,
    .work = work,
    .prepare = prepare,
    .solve_many = solve_many,
    .on_columns = &nxs_fft_columns_routine,
};
