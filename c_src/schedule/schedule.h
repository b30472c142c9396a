/* What a program becomes: steps that every device goes through in order. A step is a nest of loops
 * with strided accesses to storages, and a device runs one box of the nest. */
#ifndef NXS_SCHEDULE_H
#define NXS_SCHEDULE_H

#include "base/heap.h"
#include "base/mesh.h"
#include "kernels/loop/loop.h"
#include "schedule/device_set.h"

typedef enum {
  /* In the part of the arena that all devices see. Intermediates start here. */
  NXS_SHARED,
  /* Each device has its own box of it, which starts at that device's origin. */
  NXS_PRIVATE,
  /* Private, and only the rows that a tiled group is working on exist. */
  NXS_TILE,
  NXS_INPUT,
  NXS_OUTPUT,
  NXS_CONSTANT,
  /* Takes no memory: each element is its own offset. */
  NXS_COUNTER,
} nxs_memory_space;

/* A dense, row-major array. A partial value has a leading dimension with an entry for each part. */
typedef struct {
  nxs_memory_space space;
  nxs_type type;
  /* At least 1, and without dimensions of size 1 otherwise. */
  int rank;
  int64_t *shape;
  int64_t elements;
  /* The elements that exist at a time, which is fewer for NXS_PRIVATE and NXS_TILE. */
  int64_t held;
  /* For NXS_PRIVATE, the offset of the first element that each device holds. */
  int64_t *origin;
  /* An index into the run's buffers, or a byte offset into an arena or the constants. */
  int64_t place;
  /* If not 0, the result's buffer, plus 1, that a shared storage lies in instead of the arena. */
  int in_result;
  /* The steps between which it is needed. `first` is -1 if no step uses it. */
  int first, last;
  /* The parts of a partial value, or 1. */
  int parts;
  /* Whether the program may assign to it. */
  bool is_variable;
  /* For an input, whether the caller gives it up. For an output, whether it takes the place of such
   * an input, the buffer `aliased_input`. If others still hold that, the output gets new memory
   * after all. */
  bool donated;
  int aliased_input;
  /* If not 0, the storage, plus 1, that it changes places with at the swap step of their `pair`. */
  int back_buffer, pair;
} nxs_storage;

/* A line is the elements of a cache line, and of the widest vector. */
enum { NXS_MAX_DOUBLE_BUFFERS = 64, NXS_MOST_TASKS = 16, NXS_LINE = 16 };

/* Up to so many parts of a partial value are added by each device that wants the sum. More are
 * added once, and the devices share that work out. */
enum { NXS_FEW_PARTS = 4 };

typedef struct {
  int storage;
  bool writes;
  /* Whether it reads the aliased input of its storage. */
  bool reads_aliased_input;
  /* Whether it writes past the cache. */
  bool non_temporal;
  int64_t offset;
  /* For the table of a fused lookup: an index picks one of so many places, which lie
   * `place_stride` apart. Otherwise both are 0. */
  int32_t places, place_stride;
  /* Whether such a table is read a dense row at a time. The next access then has each row's index,
   * and no instruction. */
  bool picks_rows;
  int64_t stride[NXS_MAX_LOOPS];
} nxs_access;

typedef struct {
  int64_t extent;
  nxs_split split;
  nxs_role role;
  /* Replicas cut a device's part of it into so many pieces, at multiples of the grain. */
  int cuts, grain;
} nxs_loop;

/* A lookup reads a table's element at the place that its argument picks, which is clamped. */
typedef enum { NXS_READ, NXS_WRITE, NXS_APPLY, NXS_LOOK_UP } nxs_instruction_kind;

/* One line of a fused loop's body. Arguments are earlier instructions. */
typedef struct {
  nxs_instruction_kind kind;
  nxs_type type;
  nxs_function function;
  int access;
  int argument_count, argument[3];
} nxs_instruction;

/* Where a scalar lies: in one of these, or from NXS_IN_BUFFER on in one of `scalar_buffers`. A
 * literal is the place's own `offset`. */
enum { NXS_LITERAL = -1, NXS_IN_PRIVATE, NXS_IN_SHARED, NXS_IN_CONSTANTS, NXS_IN_BUFFER };
enum { NXS_MAX_SCALAR_BUFFERS = 64, NXS_TEMPORARY = -1 };
typedef struct {
  int16_t base;
  /* The bytes to the next lane's, if its op has several. */
  int16_t step;
  /* NXS_TEMPORARY for one that lasts only for its step. */
  int storage;
  int64_t offset;
} nxs_place;

/* An array function with a count of 1. `operand` has its result first. It runs for `lanes`
 * independent elements: one, or floats that fill NXS_SHORT_VECTOR bytes. */
enum { NXS_SHORT_VECTOR = 16 };
typedef struct {
  nxs_array_fn *run;
  nxs_type type;
  nxs_place operand[4];
  int lanes;
} nxs_scalar_op;

/* About so many run before a device looks up from them. */
enum { NXS_SCALAR_OPS_AT_ONCE = 16384 };

/* The step that comes next, and about how many of those ops are left. */
typedef struct {
  int64_t next, ops_left;
} nxs_scalar_exit;

/* Runs some light steps. */
typedef nxs_scalar_exit nxs_scalar_code(char *const *bases);

/* Consecutive steps that run together a few rows at a time, while the rows are in cache. */
typedef struct {
  /* In steps, counting the one that holds this. 0 if it starts no tiled group. */
  int length;
  /* The outer loops that the steps have in common. */
  int rank;
  /* A tile is one iteration of the loops before `loop`, and `rows` of that one. */
  int loop;
  int64_t rows;
  /* While the busiest step computes, the next rows of these accesses are fetched from memory. */
  int busiest, prefetch_count;
  struct {
    int member, access;
  } prefetch[NXS_MAX_PREFETCHES];
} nxs_tiled_group;

typedef struct {
  const struct nxs_step_kind *kind;
  /* As many bytes as its kind asks for, which only that reads. */
  void *parameters;
  /* If not NULL, what listings call it in place of its kind's name. */
  const char *name;
  /* The line of the program that it came from. */
  int line;
  /* What a reduce or scatter combines with, and what a map applies until it is fused. */
  nxs_function function;
  int rank;
  nxs_loop loop[NXS_MAX_LOOPS];
  /* Whether the last loop only picks the device's part of a partial result. */
  bool partial;
  /* The main result comes first. `access` is never NULL, so that its end can be computed. */
  int access_count;
  nxs_access *access;
  /* Over all devices, where adding two f32s counts 1. */
  double work;

  int instruction_count;
  nxs_instruction *instruction;
  nxs_loop_kernel kernel;
  /* A small step may be unrolled into these, which need no setting up. A test has one, which only
   * gives the predicate's place. */
  int scalar_op_count;
  nxs_scalar_op *scalar_op;
  /* JIT code for the light steps from this one on, or NULL. */
  nxs_scalar_code *scalar_code;
  /* If not NULL, the one call of its JIT code that a small step in a `while` comes to. */
  const nxs_plane *plane;
  /* The number that the host knows a call by. */
  int64_t callee;

  /* Devices that differ only in these axes have the same box. They all run it when `repeated`.
   * Otherwise the first few have a cell each of the grid that the loops' cuts make. */
  nxs_split replicas;
  bool repeated;

  /* If not 0, each device's cell of the step or tiled group is cut into this many tasks along the
   * loop `task_loop`, and any of its neighbours takes the next. So a slow core holds none up. */
  int tasks, task_loop;

  nxs_tiled_group group;
  /* Whether it, or the tiled group that it starts, writes anything past the cache. */
  bool non_temporal;
  /* Whether its kernel takes subnormal numbers for zero. */
  bool flushes;
  /* Whether devices wait for others to come to it. With `peers`, each position waits only for
   * those in its own entry, and otherwise for all. */
  bool barrier;
  nxs_device_set *peers;
  /* Whether some devices may not come to it, or not as often. No barrier can stand there. */
  bool divergent;
  /* The step that comes next when a control step jumps. */
  int target;
  /* Whether it opens a loop that only the first device runs, and whether it stands in one. */
  bool serial, in_serial_loop;
  /* Whether it is light or a plane, and has no barrier, so that a light step can go straight on to
   * it. */
  bool follows_lightly;
  /* The double buffer that a swap step is for. */
  int pair;
} nxs_step;

/* The forms that an input may come in, besides the plain one. */
typedef struct {
  nxs_type type;
  /* If not 0, it may be a quantized matrix with so many columns. */
  int64_t quantized_columns;
  /* NXS_PLAIN if it may not be packed. */
  nxs_form packed;
  /* Whether a loop would pack it again and again, so that one run repays the packing. */
  bool packs_at_once;
  /* Whether it is a large table, much of which is looked up. That is quicker in the pool's memory,
   * which has huge pages and starts on a cache line, than in a borrowed binary. */
  bool is_searched;
} nxs_input_forms;

typedef struct {
  nxs_mesh mesh;
  const nxs_isa *isa;
  NXS_LIST(nxs_storage) storages;
  NXS_LIST(nxs_step *) steps;
  /* The storage behind each of a run's buffers: the inputs, then the outputs that it allocates. */
  NXS_LIST(int) buffers;
  int input_count;
  nxs_input_forms *input_forms;
  /* The buffer that each result is. */
  NXS_LIST(int) results;
  /* The arena is the shared part, then a private part and kernel scratch for each device. */
  int64_t shared_bytes, private_bytes, scratch_bytes;
  /* The buffers that scalar ops touch. Steps that would need more run as loops. */
  int scalar_buffer_count, scalar_buffers[NXS_MAX_SCALAR_BUFFERS];
  /* Whether its splits share the work out badly, so that grids replace them. */
  bool needs_grids;
  /* The most accesses that any call has. */
  int call_width;
} nxs_schedule;

static inline int64_t nxs_storage_bytes(const nxs_storage *storage) {
  return storage->held * nxs_width(storage->type);
}

static inline nxs_storage *nxs_accessed(const nxs_schedule *schedule, const nxs_access *access) {
  return &schedule->storages.at[access->storage];
}

static inline int nxs_column_loop(const nxs_step *step) {
  return step->rank - 1 - step->partial;
}

/* With NULL, only a plain one is taken. */
bool nxs_takes_form(const nxs_input_forms *forms, const nxs_form *form);

/* The iterations of the loops from `first` on, without the fixed ones. */
double nxs_step_volume(const nxs_step *step, int first);

/* The elements that an access reaches in the loops from `first` on. */
double nxs_reach(const nxs_step *step, const nxs_access *access, int first);

/* Whether two accesses reach the same elements on every iteration of the first `rank` loops. */
bool nxs_same_access_pattern(const nxs_access *a, const nxs_access *b, int rank);

/* The grain that suits `length` iterations of the step's loop, with so many cuts. */
int nxs_grain_for(const nxs_step *step, int loop, int64_t length, int cuts);

static inline int64_t nxs_longest_piece(int64_t length, int cuts, int grain) {
  return nxs_min(length, nxs_ceil_div(nxs_ceil_div(length, grain), cuts) * grain);
}

/* The cells of its grid. */
int nxs_cell_count(const nxs_step *step);

/* Whether a device that runs any of it runs all of it, at once. */
bool nxs_is_undivided(const nxs_step *step);

/* The positions that share their tasks with this one, itself included. They are few, so that a
 * later step need not wait for every device. */
static inline nxs_range nxs_neighbours(const nxs_mesh *mesh, int position) {
  enum { NEIGHBOURS = 4 };
  int first = position - position % NEIGHBOURS;
  return (nxs_range){first, nxs_min(first + NEIGHBOURS, mesh->devices)};
}

/* Narrows a box to one of its tasks. Returns false if that is empty. */
bool nxs_task_box(const nxs_step *step, int task, nxs_range *box);

/* Fills in a range for each loop. Returns false if the device has nothing to do. */
bool nxs_step_box(const nxs_mesh *mesh, const nxs_step *step, int position, nxs_range *box);

#endif
