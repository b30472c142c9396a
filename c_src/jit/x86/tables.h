/* The rows that a loop looks up. They are found once, and then loaded like any other operand's. */
#ifndef NXS_X86_TABLES_H
#define NXS_X86_TABLES_H

#include "jit/target.h"
#include "schedule/schedule.h"

/* Points to the rows that the current indices pick. */
void nxs_find_rows(nxs_assembly *a, const nxs_step *step);

/* Prefetches a round's columns of the rows that later indices pick. */
void nxs_fetch_rows(nxs_assembly *a, const nxs_step *step, int vectors);

#endif
