/* softmax(q k * scale + bias) v, with a mask, in memory that does not grow with the keys.
 *
 * A call's parallel loops pick a query, and come first. Its fixed loops are the keys, the depth of
 * a key and the width of a value. Its operands are the result, then those of head.h. */
#ifndef NXS_ATTENTION_H
#define NXS_ATTENTION_H

#include "kernels/attention/head.h"

/* With several parts, a fourth fixed loop picks one, and the result is that part's. */
void nxs_run_attention(const nxs_call *call, const nxs_attention *problem);

/* Combines the parts in order. They are a last operand, and the fourth fixed loop goes over them.
 */
void nxs_merge_attention(const nxs_call *call, const nxs_attention *problem);

#endif
