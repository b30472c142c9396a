/* Goes from the last step to the first, and sinks each map into the earliest loop that uses it, if
 * that loop reads it element for element. The map is also stored if anything later needs it, so
 * nothing is computed twice and a loop may have several results. A gather sinks in the same way,
 * if JIT code can do it. */
#include "compile/passes.h"
#include "kernels/floats.h"

typedef struct {
  int writers;
  /* The step that last wrote it. */
  int producer;
  /* The earliest loop that reads it, or -1, and whether that one reads it only element for element.
   */
  int first_reader;
  bool aligned;
  bool read_later;
  /* Whether a matmul reads it, for which it may be packed. */
  bool multiplied;
  /* The instruction that holds it in the loop being built. */
  int instruction;
} usage;

typedef struct {
  /* The step whose loop this one is in, or -1 if nothing uses it. */
  int root;
  /* The members of a loop form a list, in program order, that ends in its root. */
  int head, next, size;
  /* Nothing sinks past an assignment, an update in place or a control step. Each starts an epoch.
   * So does a call, or the parts of every sum between nodes would be kept until its last user. */
  int epoch;
} node;

typedef struct {
  nxs_schedule *schedule;
  nxs_step **steps;
  usage *usage;
  node *node;
} fuser;

enum { TABLE = 1, INDEX };

/* The loops that go through its elements. A gather with one index has one more, for the places. */
static int rank_of(const nxs_step *step) {
  return step->rank - nxs_gathers(step);
}

static bool same_loops(const nxs_step *producer, const nxs_step *consumer) {
  if (rank_of(producer) != rank_of(consumer) - consumer->partial) return false;
  for (int i = 0; i < rank_of(producer); i++)
    if (producer->loop[i].extent != consumer->loop[i].extent ||
        producer->loop[i].split != consumer->loop[i].split)
      return false;
  return true;
}

static void note_reads(fuser *f, int index) {
  const nxs_step *step = f->steps[index];
  int root = f->node[index].root;
  for (int i = 0; i < step->access_count; i++) {
    const nxs_access *access = &step->access[i];
    usage *u = &f->usage[access->storage];
    if (access->writes || u->writers == 0) continue;

    const nxs_step *producer = f->steps[u->producer];
    bool is_elementwise = nxs_gathers(step) ? root != index && i == INDEX : step->kind->is_fused;
    bool aligned = is_elementwise && same_loops(producer, step) &&
                   nxs_same_access_pattern(producer->access, access, rank_of(producer));
    u->read_later |= u->first_reader >= 0 && u->first_reader != root;
    if (u->first_reader == root) {
      u->aligned &= aligned;
    } else if (u->first_reader < 0 || root < u->first_reader) {
      u->first_reader = root;
      u->aligned = aligned;
    }
  }
}

static bool picks_rows(const nxs_step *gather) {
  return gather->access[TABLE].stride[gather->rank - 2] &&
         !gather->access[INDEX].stride[gather->rank - 2];
}

/* Whether JIT code takes each result's rows in one call, however short they are. */
static bool reduces_few_rows(const nxs_step *loop, int column) {
  bool suits = loop->kind == &nxs_reduce_step && column > 0 &&
               loop->loop[column - 1].extent <= NXS_DEEPEST_CALL;
  for (int i = 0; i <= column; i++)
    suits &= (loop->loop[i].role == NXS_REDUCED) == (i == column - 1);
  return suits;
}

/* Whether it has one index into a whole table, and picks either a dense row or the elements of one.
 * A map also takes many short rows of elements as one. */
static bool is_lookup_for(const fuser *f, const nxs_step *step, const nxs_step *loop) {
  int column = step->rank - 2;
  int64_t threshold = f->schedule->isa->jit_threshold;
  if (step->access_count != INDEX + 1 || step->partial || column < 0 || !threshold ||
      step->loop[column + 1].role != NXS_FIXED || nxs_step_volume(step, 0) < (double)threshold)
    return false;
  const nxs_access *table = &step->access[TABLE];
  const nxs_storage *storage = nxs_accessed(f->schedule, table);
  bool is_product = loop->kind == &nxs_reduce_step && loop->function == NXS_MULTIPLY;
  if (is_product || nxs_is_f8(storage->type) || nxs_is_complex(storage->type) ||
      storage->elements * nxs_width(storage->type) > INT32_MAX ||
      (storage->space == NXS_INPUT && f->usage[table->storage].multiplied))
    return false;
  bool is_short = step->loop[column].extent < NXS_SHORTEST_ROW;
  if (picks_rows(step))
    return table->stride[column] == 1 &&
           (!is_short || (nxs_width(storage->type) >= 4 && reduces_few_rows(loop, column)));
  if (!is_short) return true;
  for (int i = 0; i <= column; i++)
    if (table->stride[i]) return false;
  return loop->kind == &nxs_map_step;
}

/* A matmul's reduction flushes subnormals, which must not change what makes its operands. */
static bool may_join(const fuser *f, const nxs_step *step, const nxs_step *loop) {
  if (!loop->flushes || loop->kind != &nxs_reduce_step || step->flushes || nxs_gathers(step))
    return true;
  return step->function == NXS_CONVERT &&
         nxs_is_narrow(nxs_accessed(f->schedule, &step->access[1])->type) &&
         nxs_accessed(f->schedule, step->access)->type == NXS_F32;
}

static int choose_root(const fuser *f, int index) {
  const nxs_step *step = f->steps[index];
  if (step->kind != &nxs_map_step && !nxs_gathers(step)) return index;
  const usage *u = &f->usage[step->access->storage];
  if (nxs_gathers(step) &&
      (u->first_reader < 0 || !is_lookup_for(f, step, f->steps[u->first_reader])))
    return index;
  if (u->first_reader < 0)
    return u->writers > 1 || nxs_accessed(f->schedule, step->access)->space == NXS_OUTPUT ? index
                                                                                          : -1;

  const node *reader = &f->node[u->first_reader];
  bool sinks = u->writers == 1 && u->aligned && reader->epoch == f->node[index].epoch &&
               reader->size < NXS_MAX_FUSED_OPS && may_join(f, step, f->steps[u->first_reader]);
  return sinks ? u->first_reader : index;
}

static void group_steps(fuser *f) {
  int count = f->schedule->steps.count;
  for (int s = 0; s < f->schedule->storages.count; s++)
    f->usage[s].first_reader = -1;
  for (int i = 0, epoch = 0; i < count; i++) {
    const nxs_step *step = f->steps[i];
    epoch += step->kind == &nxs_copy_step || step->kind == &nxs_call_step ||
             step->kind->is_control || step->kind->skips_elements;
    f->node[i] = (node){.head = -1, .epoch = epoch};
    for (int a = 0; a < step->access_count; a++) {
      usage *u = &f->usage[step->access[a].storage];
      u->multiplied |= step->kind->reuses_operands;
      u->writers += step->access[a].writes;
      if (step->access[a].writes) u->producer = i;
    }
  }

  for (int i = count - 1; i >= 0; i--) {
    int root = f->node[i].root = choose_root(f, i);
    if (root < 0) continue;
    f->node[i].next = f->node[root].head;
    f->node[root].head = i;
    f->node[root].size++;
    note_reads(f, i);
  }
}

static int add_instruction(nxs_step *loop, nxs_instruction instruction) {
  loop->instruction[loop->instruction_count] = instruction;
  return loop->instruction_count++;
}

static int read_instruction(const fuser *f, nxs_step *loop, int root, const nxs_access *access) {
  const usage *u = &f->usage[access->storage];
  if (u->writers == 1 && u->producer != root && f->node[u->producer].root == root)
    return u->instruction;

  for (int t = 0; t < loop->instruction_count; t++) {
    const nxs_access *known = &loop->access[loop->instruction[t].access];
    if (loop->instruction[t].kind == NXS_READ && known->storage == access->storage &&
        nxs_same_access_pattern(known, access, loop->rank))
      return t;
  }
  loop->access[loop->access_count] = *access;
  return add_instruction(loop, (nxs_instruction){.kind = NXS_READ,
                                                 .type = nxs_accessed(f->schedule, access)->type,
                                                 .access = loop->access_count++});
}

static int add_function(const fuser *f, nxs_step *loop, int root, const nxs_step *member) {
  nxs_instruction instruction = {NXS_APPLY,
                                 nxs_accessed(f->schedule, member->access)->type,
                                 member->function,
                                 0,
                                 member->access_count - 1,
                                 {0}};
  for (int i = 0; i < instruction.argument_count; i++)
    instruction.argument[i] = read_instruction(f, loop, root, &member->access[1 + i]);
  bool computes = member->kind == &nxs_map_step && member->function != NXS_COPY;
  return computes ? add_instruction(loop, instruction) : instruction.argument[0];
}

static int add_lookup(const fuser *f, nxs_step *loop, int root, const nxs_step *gather) {
  int fixed = gather->rank - 1;
  nxs_access table = gather->access[TABLE];
  nxs_type type = nxs_accessed(f->schedule, &table)->type;
  table.places = (int32_t)gather->loop[fixed].extent;
  table.place_stride = (int32_t)table.stride[fixed];
  table.stride[fixed] = 0;
  table.picks_rows = picks_rows(gather);
  if (table.picks_rows) {
    loop->access[loop->access_count++] = table;
    loop->access[loop->access_count++] = gather->access[INDEX];
    return add_instruction(loop,
                           (nxs_instruction){NXS_READ, type, .access = loop->access_count - 2});
  }

  int index = read_instruction(f, loop, root, &gather->access[INDEX]), a = 1;
  while (a < loop->access_count &&
         (loop->access[a].storage != table.storage || loop->access[a].picks_rows ||
          !nxs_same_access_pattern(&loop->access[a], &table, fixed)))
    a++;
  if (a == loop->access_count) loop->access[loop->access_count++] = table;
  return add_instruction(loop, (nxs_instruction){NXS_LOOK_UP, type, NXS_COPY, a, 1, {index}});
}

static void add_member(const fuser *f, nxs_step *loop, int root, const nxs_step *member,
                       bool is_root) {
  const nxs_storage *result = nxs_accessed(f->schedule, member->access);
  loop->flushes |= member->flushes;
  usage *u = &f->usage[member->access->storage];
  u->instruction = (nxs_gathers(member) ? add_lookup : add_function)(f, loop, root, member);
  if (!is_root && !u->read_later && result->space != NXS_OUTPUT) return;

  int access = is_root ? 0 : loop->access_count++;
  loop->access[access] = *member->access;
  add_instruction(
      loop, (nxs_instruction){NXS_WRITE, result->type, NXS_COPY, access, 1, {u->instruction}});
}

static nxs_status build_loop(const fuser *f, int root, nxs_heap *heap) {
  nxs_step loop = *f->steps[root];
  int most_accesses = 0;
  for (int i = f->node[root].head; i >= 0; i = f->node[i].next)
    most_accesses += f->steps[i]->access_count;
  loop.access = NXS_NEW(heap, nxs_access, most_accesses);
  loop.instruction = NXS_NEW(heap, nxs_instruction, most_accesses + f->node[root].size);
  if (!loop.access || !loop.instruction) return NXS_NO_MEMORY;

  loop.access_count = 1;
  for (int i = f->node[root].head; i >= 0; i = f->node[i].next)
    add_member(f, &loop, root, f->steps[i], i == root);
  if (loop.kind == &nxs_map_step && loop.instruction_count == 2 && loop.access_count == 2 &&
      nxs_accessed(f->schedule, &loop.access[1])->space != NXS_COUNTER)
    loop.kind = &nxs_copy_step;
  *f->steps[root] = loop;
  return NXS_OK;
}

nxs_status nxs_fuse(nxs_schedule *schedule, nxs_heap *heap) {
  fuser f = {schedule, schedule->steps.at, NXS_NEW(heap, usage, schedule->storages.count),
             NXS_NEW(heap, node, schedule->steps.count)};
  if (!f.usage || !f.node) return NXS_NO_MEMORY;
  group_steps(&f);

  for (int i = 0; i < schedule->steps.count; i++)
    if (f.node[i].root == i && f.steps[i]->kind->is_fused) NXS_TRY(build_loop(&f, i, heap));

  int kept = 0;
  for (int i = 0; i < schedule->steps.count; i++)
    if (f.node[i].root == i) f.steps[kept++] = f.steps[i];
  schedule->steps.count = kept;
  return NXS_OK;
}
