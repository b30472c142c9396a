/* The microkernel of quantized weights. dot_products.c includes this with NAMED defined, and with
 * DOT, which adds to each lane of a sum the products of four codes of weights and of activations.
 * If DOT_IS_SIGNED, that takes NXS_ZERO_CODE off the weights itself. */

NXS_INLINE void NAMED(multiply_block)(vf32 sum[][MOST_VECTORS], const nxs_rounded *a,
                                      const char *block, int64_t column, int rows, int bits) {
  const int vectors = vectors_for(rows);
  vs32 whole[NXS_MICROKERNEL_ROWS][MOST_VECTORS];
  NXS_UNROLL
  for (int i = 0; i < rows; i++) {
    NXS_UNROLL
    for (int j = 0; j < vectors; j++)
      whole[i][j] = splat_s32(DOT_IS_SIGNED ? 0 : a[i].correction);
  }

  const char *words = block + NXS_BLOCK_SCALE_BYTES + 4 * column;
  NXS_UNROLL
  for (int64_t k = 0; k < NXS_BLOCK_SIDE / 4; k++) {
    vu32 codes[MOST_VECTORS];
    NXS_UNROLL
    for (int64_t j = 0; j < vectors; j++) {
      codes[j] = load_u32(words + k % bits * 4 * NXS_BLOCK_SIDE + j * NXS_VECTOR_BYTES);
      if (bits == 4) codes[j] = levels_of(codes[j] >> k / 4 * 4);
    }
    NXS_UNROLL
    for (int i = 0; i < rows; i++) {
      vu32 activations = splat_u32(((const u32 *)a[i].code)[k]);
      NXS_UNROLL
      for (int j = 0; j < vectors; j++)
        whole[i][j] = DOT(whole[i][j], codes[j], activations);
    }
  }

  NXS_UNROLL
  for (int64_t j = 0; j < vectors; j++) {
    vf32 scale = read_bf16((const u16 *)block + column + j * LANES);
    NXS_UNROLL
    for (int i = 0; i < rows; i++)
      sum[i][j] =
          mul_add_f32(__builtin_convertvector(whole[i][j], vf32), scale * a[i].scale, sum[i][j]);
  }
}

NXS_INLINE void NAMED(multiply_rows)(const nxs_quantized_args *s, int rows, int bits) {
  const int vectors = vectors_for(rows);
  const int64_t blocks = s->blocks, bytes = nxs_block_bytes(bits);
  for (int64_t n = 0; n < s->panels * NXS_BLOCK_SIDE; n += (int64_t)vectors * LANES) {
    vf32 sum[NXS_MICROKERNEL_ROWS][MOST_VECTORS] = {{{0}}};
    const char *block = s->b + n / NXS_BLOCK_SIDE * s->panel_bytes;
    const nxs_rounded *a = s->a;
    const int64_t column = n % NXS_BLOCK_SIDE;
    for (int64_t k = 0; k < blocks; k++, block += bytes, a += rows) {
      if (s->lead && column == 0) {
        NXS_UNROLL
        for (int64_t line = 0; line < bytes; line += NXS_ALIGNMENT)
          nxs_fetch(block + s->lead + line);
      }
      NAMED(multiply_block)(sum, a, block, column, rows, bits);
    }
    NXS_UNROLL
    for (int i = 0; i < rows; i++)
      store_sums_f32((f32 *)s->c[i] + n, sum[i], vectors, s->accumulates);
  }
}

NXS_INLINE void NAMED(multiply)(const nxs_quantized_args *s, int bits) {
  switch (s->rows) {
  case 1: NAMED(multiply_rows)(s, 1, bits); break;
  case 2: NAMED(multiply_rows)(s, 2, bits); break;
  case 3: NAMED(multiply_rows)(s, 3, bits); break;
  case 4: NAMED(multiply_rows)(s, 4, bits); break;
  case 5: NAMED(multiply_rows)(s, 5, bits); break;
  default: NAMED(multiply_rows)(s, 6, bits); break;
  }
}

static void NAMED(quantized_4)(const nxs_quantized_args *s) {
  NAMED(multiply)(s, 4);
}

static void NAMED(quantized_8)(const nxs_quantized_args *s) {
  NAMED(multiply)(s, 8);
}

#undef NAMED
#undef DOT
#undef DOT_IS_SIGNED
