/* Awkward elements, and programs of one function, for tests that compare two ways to compute. */
#ifndef NXS_TEST_SAMPLES_H
#define NXS_TEST_SAMPLES_H

#include <math.h>

#include "kernels/elements.h"
#include "programs.h"

static inline void fill(char *data, nxs_type type, int count) {
  static const double special[] = {0.0, -0.0, 1, -1, NAN, INFINITY, -INFINITY, 1e-40};
  for (int i = 0; i < count; i++) {
    double x =
        one_in(4) ? special[below(COUNT(special))] : ldexp(below(2001) - 1000, below(8) - 11);
    u64 bits = one_in(2) ? (u64)below(40) : random_bits();
    if (nxs_types[type].bits < 8) bits &= 1;
    if (type == NXS_F32) memcpy(&bits, &(f32){(f32)x}, sizeof(f32));
    if (type == NXS_F64) memcpy(&bits, &x, sizeof x);
    memcpy(data + (int64_t)i * nxs_width(type), &bits, (size_t)nxs_width(type));
  }
}

/* Which NaN comes out of two is not defined. */
static inline bool same_element(const char *a, const char *b, nxs_type type) {
  if (nxs_types[type].family == NXS_COMPLEX) {
    nxs_type part = type == NXS_C64 ? NXS_F32 : NXS_F64;
    return same_element(a, b, part) && same_element(a + nxs_width(part), b + nxs_width(part), part);
  }
  if (type == NXS_F32 && isnan(*(const f32 *)a)) return isnan(*(const f32 *)b);
  if (type == NXS_F64 && isnan(*(const f64 *)a)) return isnan(*(const f64 *)b);
  return memcmp(a, b, (size_t)nxs_width(type)) == 0;
}

static inline const char *mapping(nxs_function function, nxs_type from, nxs_type to,
                                  const char *shape) {
  program("mesh 1\n");
  for (int i = 0; i < nxs_functions[function].arity; i++)
    append("%%%d = input : %s[%s]\n", i,
           nxs_types[function == NXS_SELECT && !i ? NXS_U8 : from].name, shape);
  append("%%%d = map %s", nxs_functions[function].arity, nxs_functions[function].name);
  for (int i = 0; i < nxs_functions[function].arity; i++)
    append(" %%%d", i);
  append(" : %s[%s]\nreturn %%%d", nxs_types[to].name, shape, nxs_functions[function].arity);
  return source;
}

#endif
