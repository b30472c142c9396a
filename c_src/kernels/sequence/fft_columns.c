/* The fft routine for complex signals that lie side by side, as the columns of an image do. They
 * fill the lanes as they are, so nothing is transposed. */
#include <math.h>

#include "kernels/floats.h"
#include "kernels/sequence/dft.h"
#include "kernels/sequence/fft.h"

enum {
  /* The lanes of longer ones would leave the second cache. */
  LONGEST = 2048,
  BLOCK_BYTES = NXS_FOURIER_VECTORS * NXS_ALIGNMENT,
};

/* It heads the scratch, before its arrays. */
typedef struct {
  nxs_dft dft;
  /* A block of columns, on their way to a real result. */
  char *spectra;
} plan;

static bool accepts(const nxs_problem *p) {
  int64_t length = p->option[LENGTH];
  return nxs_is_complex(p->core[INPUT].type) && p->option[KIND] != INVERSE_OF_HALF &&
         length <= LONGEST && p->core[INPUT].columns >= length &&
         p->core[OUTPUT].columns == length && nxs_dft_size(length) == length;
}

static void lay_out(plan *f, const nxs_problem *p, nxs_pieces *pieces) {
  nxs_piece(pieces, sizeof *f);
  f->dft = (nxs_dft){.type = p->core[INPUT].type, .length = p->option[LENGTH], .of_columns = true};
  nxs_dft_plan(&f->dft, pieces);
  f->spectra =
      nxs_piece(pieces, nxs_is_complex(p->core[OUTPUT].type) ? 0 : f->dft.length * BLOCK_BYTES);
}

static int64_t scratch_bytes(const nxs_problem *p) {
  plan f;
  nxs_pieces pieces = {0};
  lay_out(&f, p, &pieces);
  return pieces.used;
}

static double work(const nxs_problem *p) {
  double length = (double)p->option[LENGTH];
  return length * (2 * log2(length) + 10);
}

static void prepare(const nxs_problem *p, char *scratch) {
  plan *f = (plan *)scratch;
  lay_out(f, p, &(nxs_pieces){scratch, 0});
  f->dft.preemption = p->preemption;
  f->dft.kernels = f->dft.type == NXS_C64 ? &p->isa->fourier->of_f32 : &p->isa->fourier->of_f64;
  nxs_dft_prepare(&f->dft, NULL);
}

static nxs_matrix_view columns_from(const nxs_problem *p, const nxs_members *members, int core,
                                    int64_t first) {
  return (nxs_matrix_view){nxs_member(members, core, first), p->stride[core],
                           members->step[core] / nxs_width(p->core[core].type)};
}

/* The inverse is the conjugate of the conjugate's transform. */
static void solve_many(const nxs_problem *p, const nxs_members *members, char *scratch) {
  const plan *f = (const plan *)scratch;
  nxs_type type = p->core[OUTPUT].type;
  int64_t most = BLOCK_BYTES / f->dft.width;
  nxs_fourier_copy conjugate = {.conjugates = true, .divisor = 1}, finish = nxs_fft_finish(p);
  finish.conjugates = p->option[KIND] == INVERSE;
  for (int64_t first = 0; first < members->count && !p->preemption->stopped; first += most) {
    int64_t columns = nxs_min(most, members->count - first);
    nxs_matrix_view to = columns_from(p, members, OUTPUT, first), spectra = {f->spectra, most, 1};
    nxs_dft_columns(&f->dft,
                    (nxs_fourier_columns){&f->dft.down, nxs_is_complex(type) ? to : spectra,
                                          columns_from(p, members, INPUT, first), columns,
                                          .before = finish.conjugates ? &conjugate : NULL,
                                          .after = &finish});
    if (!nxs_is_complex(type))
      p->isa->moves->copy[type](&to, &(nxs_matrix_view){f->spectra, 2 * most, 2}, f->dft.length,
                                columns);
  }
}

const nxs_routine nxs_fft_columns_routine = {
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
};
