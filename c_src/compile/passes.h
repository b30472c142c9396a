/* The passes from a verified program to a schedule, in the order that they run. Each allocates only
 * in `heap`, and fails only for lack of memory unless it takes an `error`. */
#ifndef NXS_PASSES_H
#define NXS_PASSES_H

#include "program/program.h"
#include "schedule/step_kinds.h"

/* Turns views and collectives that move no data into strides, and every other op into steps. */
nxs_status nxs_lower(const nxs_program *program, nxs_schedule *schedule, nxs_heap *heap,
                     nxs_error *error);

/* Drops the splits of parallel loops if some share out a large step badly, as 12 heads on 64
 * devices. */
void nxs_release_bad_splits(nxs_schedule *schedule);

/* Merges maps into the loops that use them, and drops those that nothing uses. */
nxs_status nxs_fuse(nxs_schedule *schedule, nxs_heap *heap);

/* Lets the loops of a softmax flush subnormal numbers. */
nxs_status nxs_flush_in_softmax(nxs_schedule *schedule, nxs_heap *heap);

/* Removes copies whose two sides can be one storage, which makes updates in place. */
nxs_status nxs_elide_copies(nxs_schedule *schedule, nxs_heap *heap);

/* Lets outputs take the place of donated inputs. */
nxs_status nxs_alias_donated_inputs(nxs_schedule *schedule, nxs_heap *heap);

/* Keeps loop state inside the array that each iteration would copy it to. */
nxs_status nxs_pad_loop_state(nxs_schedule *schedule, nxs_heap *heap);

/* Sets the target of each control step, and marks where devices may part ways. */
void nxs_link(nxs_schedule *schedule);

/* Finds the forms that each input may come in. */
nxs_status nxs_choose_input_forms(nxs_schedule *schedule, nxs_heap *heap);

/* Sets each step's work and replicas. */
void nxs_weigh_steps(nxs_schedule *schedule);

/* Forms the tiled groups. */
void nxs_tile(nxs_schedule *schedule);

/* Whether replicas lose little by cutting only the first `rank` loops. */
bool nxs_divides_evenly(const nxs_mesh *mesh, const nxs_step *step, int rank);

/* Decides whether replicas repeat each step, or which grid they divide it by. */
nxs_status nxs_divide_among_replicas(nxs_schedule *schedule, nxs_heap *heap);

/* Leaves each loop of small, unsplit steps to the first device, which then needs no barriers. */
void nxs_choose_serial_loops(nxs_schedule *schedule);

/* Whether the step or tiled group is large enough to be shared out. */
bool nxs_is_worth_tasks(nxs_step *const *steps);

/* Picks the steps that devices share out as they go. */
void nxs_choose_tasks(nxs_schedule *schedule);

/* Finds each storage's lifetime, and moves those that no other device needs out of shared memory.
 */
nxs_status nxs_choose_memory_spaces(nxs_schedule *schedule, nxs_heap *heap);

/* Lets maps overwrite the operands that die in them. */
nxs_status nxs_write_in_place(nxs_schedule *schedule, nxs_heap *heap);

/* Picks what each tiled group fetches ahead, and which results are written past the cache. */
void nxs_choose_cache_hints(nxs_schedule *schedule);

/* Has a device wait wherever it would touch what another has just written, or the reverse. */
nxs_status nxs_place_barriers(nxs_schedule *schedule, nxs_heap *heap, nxs_error *error);

/* Gives every intermediate an offset in an arena. */
nxs_status nxs_plan_memory(nxs_schedule *schedule, nxs_heap *heap, nxs_error *error);

/* Turns the instructions of a map or reduce into interpreter ops, which live in `heap`. */
nxs_status nxs_select_interpreter_ops(const nxs_schedule *schedule, nxs_step *step, nxs_heap *heap,
                                      nxs_error *error);

/* Lists a map's instructions as array functions of single elements, in `heap`. Their operands are
 * numbered as for the interpreter. */
nxs_status nxs_select_single(const nxs_schedule *schedule, const nxs_step *step, nxs_heap *heap,
                             nxs_interpreter_op **ops, int *count);

/* Unrolls the small steps into scalar ops, which live in `heap`. */
nxs_status nxs_unroll_small_steps(nxs_schedule *schedule, const char *constants, nxs_heap *heap);

/* Works out the planes of the steps in `while` loops that have JIT code, in `heap`. */
nxs_status nxs_plan_planes(nxs_schedule *schedule, nxs_heap *heap);

/* Sets each storage's `first` and `last` to the first and last step that touches it. */
void nxs_find_uses(nxs_schedule *schedule);

typedef struct {
  /* Steps with the same block run all or not at all, in order. */
  int block;
  /* The step that opens the innermost loop around it, or -1. */
  int loop;
} nxs_position;

/* An entry for each step, or NULL without memory. An `end` counts as outside what it ends. */
const nxs_position *nxs_find_positions(const nxs_schedule *schedule, nxs_heap *heap);

/* Writes a range for each dimension of the accessed storage, which together hold all that the
 * device touches. The first is empty if it touches nothing. Returns whether it touches all of them.
 */
bool nxs_footprint(const nxs_schedule *schedule, const nxs_step *step, const nxs_access *access,
                   int position, nxs_range *footprint);

/* Whether iteration `i` of the first `rank` loops stays in the `i`th equal slab of the storage. */
bool nxs_stays_in_row(const nxs_schedule *schedule, const nxs_step *step, const nxs_access *access,
                      int rank);

static inline nxs_range nxs_hull(nxs_range a, nxs_range b) {
  return (nxs_range){nxs_min(a.start, b.start), nxs_max(a.end, b.end)};
}

static inline bool nxs_boxes_meet(const nxs_range *a, const nxs_range *b, int rank) {
  for (int d = 0; d < rank; d++)
    if (nxs_max(a[d].start, b[d].start) >= nxs_min(a[d].end, b[d].end)) return false;
  return true;
}

/* Whether the box of one device in `a` meets that of another in `b`. Each holds a box per device.
 */
bool nxs_devices_meet(const nxs_range *a, const nxs_range *b, int devices, int rank);

#endif
