/* Between a plain matrix and its other forms. */
#ifndef NXS_ENCODE_H
#define NXS_ENCODE_H

#include "kernels/form.h"
#include "kernels/isa.h"

/* Fills all nxs_form_bytes of `to`. Returns false if a weight to be quantized is not finite. */
bool nxs_encode(const nxs_isa *isa, const nxs_form *form, char *to, const char *plain);

/* Writes the elements from `first` to before `end` to a view whose rows go along the depth. `type`
 * is the form's own, or f32 for a quantized one. */
void nxs_decode(const nxs_isa *isa, const nxs_form *form, const char *from, nxs_cell first,
                nxs_cell end, nxs_matrix_view to, nxs_type type);

#endif
