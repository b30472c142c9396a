/* The forward Fourier transform of complex rows of any length. */
#ifndef NXS_DFT_H
#define NXS_DFT_H

#include "base/mesh.h"
#include "kernels/fourier.h"
#include "kernels/pieces.h"
#include "kernels/preemption.h"

typedef struct {
  const nxs_fourier_precision *kernels;
  nxs_preemption *preemption;
  /* May be NULL. */
  nxs_prefetch *ahead;
  /* c64 or c128, and its bytes. */
  nxs_type type;
  int64_t width;
  /* `size` is that of the convolution, if there is one, and otherwise `length`. */
  int64_t length, size;
  /* Whether it is only for nxs_dft_columns, and so takes no length for long. */
  bool of_columns;
  /* A long row is a matrix with `down.length` rows. A short one has an `across.length` of 1. */
  nxs_fourier_line down, across;
  char *twiddles, *chirp, *filter, *lanes, *root_tables;
} nxs_dft;

int64_t nxs_dft_size(int64_t length);

/* Takes `kernels`, `preemption`, `type`, `length` and `of_columns`, and lays out the rest. */
void nxs_dft_plan(nxs_dft *dft, nxs_pieces *pieces);

/* Fills the tables. `spare` has room for `size` elements. */
void nxs_dft_prepare(const nxs_dft *dft, char *spare);

/* Writes the first powers of exp(-pi i / length), each times i or -i, as `sign` says. */
void nxs_dft_turns(const nxs_dft *dft, char *to, int64_t count, double sign);

/* How many rows it is best given at once. */
int64_t nxs_dft_rows(const nxs_dft *dft);

/* Transforms at most that many. The rows of `to` have room for `size` elements. So do those of
 * `from` if there is a convolution, which destroys them. */
void nxs_dft_run(const nxs_dft *dft, nxs_matrix_view to, nxs_matrix_view from, int64_t rows);

/* The kernel of that name, for any number of columns. */
void nxs_dft_columns(const nxs_dft *dft, nxs_fourier_columns job);

/* The kernel of that name, with checks for preemption. */
void nxs_dft_copy(const nxs_dft *dft, char *to, const char *from, int64_t count,
                  nxs_fourier_copy how);

/* Zeroes the bytes from `start` to before `end`. */
void nxs_dft_clear(const nxs_dft *dft, char *data, int64_t start, int64_t end);

#endif
