/* A jump to a step that lies outside returns that step. So does a jump back, once enough ops have
 * run, which lets the device look up from a long loop. */
#include "jit/x86/scalar_code.h"

#include "jit/x86/scalar_ops.h"
#include "kernels/move/element.h"

enum { OPS_LEFT = R12, IF_NOT_NEGATIVE = 0x89 };

static const nxs_register saved[] = {RBX, RBP, R12, R13, R14, R15, /* Aligns the stack. */ RCX};
enum { SAVED = sizeof saved / sizeof *saved };

typedef struct {
  bool is_target;
  /* Where its code starts, the label of its jump forward, and the ops before it. */
  int address, jump, ops;
  /* A list of the steps that jump forward to it, each plus 1. */
  int first_jumper, next_jumper;
} mark;

typedef struct {
  nxs_scalar_writer w;
  nxs_step *const *steps;
  int first, end;
  /* By step, from the first to the end. */
  mark *marks;
} writer;

static bool asks(const nxs_step *step) {
  return step->kind == &nxs_break_step || step->kind == &nxs_if_step;
}

static bool may_jump(const nxs_step *step) {
  return asks(step) || step->kind == &nxs_else_step || step->kind == &nxs_end_step;
}

/* A test and the step that asks it go together. All the devices that come must do the same. */
static bool suits(const nxs_schedule *schedule, int at, int first) {
  nxs_step *const *steps = schedule->steps.at;
  const nxs_step *step = steps[at];
  if (!nxs_is_light(step) || (step->barrier && at > first)) return false;
  if (step->kind == &nxs_test_step) return !steps[at + 1]->barrier;
  if (step->kind->is_control)
    return asks(step) ? at > first : step->kind != &nxs_swap_step && !step->serial;
  return step->repeated || step->in_serial_loop || schedule->mesh.devices == 1;
}

static mark *mark_of(const writer *c, int step) {
  return &c->marks[step - c->first];
}

static bool is_inside(const writer *c, int step) {
  return step >= c->first && step < c->end && !c->steps[step]->barrier;
}

static void leave(nxs_assembly *a, int next_step) {
  nxs_x86_set(a, RAX, (uint64_t)next_step);
  nxs_x86_load(a, 8, RDX, nxs_x86_register(OPS_LEFT));
  for (int i = SAVED - 1; i >= 0; i--)
    nxs_x86_pop(a, saved[i]);
  NXS_X86_BYTES(a, 0xC3); /* ret */
}

static int jump_always(nxs_assembly *a, int target) {
  int32_t distance = target - (a->bytes.count + 5);
  NXS_X86_BYTES(a, 0xE9);
  nxs_x86_bytes(a, &distance, sizeof distance);
  return a->bytes.count;
}

static void write_jump(writer *c, int at) {
  const nxs_step *step = c->steps[at];
  nxs_assembly *a = c->w.a;
  bool inside = is_inside(c, step->target);
  if (asks(step)) {
    int predicate = nxs_fetch_scalar(&c->w, c->steps[at - 1]->scalar_op->operand[0], 1, false);
    nxs_x86_scalar(a, 0x85, 4, predicate, nxs_x86_register(predicate)); /* test */
  }
  nxs_forget_dead(&c->w, at);
  nxs_store_results(&c->w);
  if (inside) nxs_restore_pinned(&c->w);

  if (inside && step->target <= at) {
    const mark *top = mark_of(c, step->target);
    nxs_x86_add(a, (nxs_register)OPS_LEFT, top->ops - mark_of(c, at + 1)->ops);
    nxs_x86_jump(a, (nxs_condition)IF_NOT_NEGATIVE, top->address);
    leave(a, step->target);
  } else if (inside || asks(step)) {
    mark *from = mark_of(c, at), *to = mark_of(c, inside ? step->target : c->end);
    from->jump = asks(step) ? nxs_x86_jump(a, IF_ZERO, 0) : jump_always(a, 0);
    from->next_jumper = to->first_jumper;
    to->first_jumper = at + 1;
  } else {
    leave(a, step->target);
  }
}

static void write_step(writer *c, int at) {
  const nxs_step *step = c->steps[at];
  mark *m = mark_of(c, at);
  if (m->is_target) {
    nxs_store_results(&c->w);
    nxs_restore_pinned(&c->w);
    nxs_forget_unpinned(&c->w);
  }
  for (int from = m->first_jumper; from; from = mark_of(c, from - 1)->next_jumper)
    nxs_x86_land(c->w.a, mark_of(c, from - 1)->jump);
  m->address = c->w.a->bytes.count;

  if (step->kind == &nxs_test_step) return;
  for (int i = 0; i < step->scalar_op_count; i++) {
    c->w.op = &step->scalar_op[i];
    c->w.end = &step->scalar_op[step->scalar_op_count];
    nxs_write_scalar_op(&c->w, c->w.op);
  }
  if (may_jump(step) && step->target != at + 1) write_jump(c, at);
  nxs_forget_dead(&c->w, at + 1);
}

/* What an innermost loop writes, and what was there before it, is its state. */
static void pin_state(writer *c) {
  for (int back = c->end - 1; back >= c->first; back--) {
    const nxs_step *end = c->steps[back];
    if (end->kind != &nxs_end_step || end->target > back || !is_inside(c, end->target)) continue;
    bool innermost = true;
    for (int at = back - 1; at >= end->target && innermost; at--)
      innermost = c->steps[at]->kind != &nxs_end_step || c->steps[at]->target > at;
    for (int at = end->target; at < back && innermost; at++)
      for (int i = 0; i < c->steps[at]->scalar_op_count; i++) {
        const nxs_scalar_op *op = &c->steps[at]->scalar_op[i];
        if (op->operand->storage == NXS_TEMPORARY || op->run == nxs_store_indexed) continue;
        const nxs_storage *storage = &c->w.schedule->storages.at[op->operand->storage];
        if (storage->first < end->target && c->steps[at]->kind != &nxs_test_step)
          nxs_pin(&c->w, op->operand[0], nxs_width(storage->type) * op->lanes,
                  storage->type <= NXS_F64);
      }
  }
}

static int write_entry(writer *c, int at) {
  nxs_assembly *a = c->w.a;
  int entry = nxs_x86_begin_function(a);
  for (int i = 0; i < SAVED; i++)
    nxs_x86_push(a, saved[i]);
  nxs_x86_load(a, 8, BASES, nxs_x86_register(RDI));
  for (int base = 0; base < NXS_IN_BUFFER; base++)
    nxs_x86_load(a, 8, nxs_base_register(base),
                 (nxs_x86_operand){BASES, true, base * (int)sizeof(char *), 0, 0});
  /* Its loops count their rounds, and the rest is counted here. */
  nxs_x86_set(a, (nxs_register)OPS_LEFT,
              (uint64_t)nxs_max(0, NXS_SCALAR_OPS_AT_ONCE - mark_of(c, c->end)->ops));
  nxs_before_call(&c->w);
  nxs_restore_pinned(&c->w);
  jump_always(a, mark_of(c, at)->address);
  return entry;
}

int nxs_write_scalar_code(nxs_assembly *a, const nxs_schedule *schedule, int first, int limit,
                          int *entries) {
  writer c = {{.a = a, .schedule = schedule}, schedule->steps.at, first, first, NULL};
  int ops = 0;
  while (c.end < limit && suits(schedule, c.end, first))
    ops += c.steps[c.end++]->scalar_op_count;
  if (!ops) return c.end;
  c.marks = NXS_NEW(a->heap, mark, c.end - first + 1);
  a->failed |= !c.marks;
  if (!c.marks) return c.end;

  c.marks->is_target = true;
  for (int at = first; at < c.end; at++) {
    const nxs_step *step = c.steps[at];
    mark_of(&c, at + 1)->ops = mark_of(&c, at)->ops + 1 + step->scalar_op_count;
    /* Every jump lands on the step after a control step. */
    mark_of(&c, at + 1)->is_target = step->kind->is_control && !asks(step);
  }
  pin_state(&c);
  nxs_forget_unpinned(&c.w);

  nxs_x86_align(a);
  for (int at = first; at < c.end; at++)
    write_step(&c, at);
  nxs_store_results(&c.w);
  leave(a, c.end);
  for (int from = mark_of(&c, c.end)->first_jumper; from;
       from = mark_of(&c, from - 1)->next_jumper) {
    nxs_x86_land(a, mark_of(&c, from - 1)->jump);
    leave(a, c.steps[from - 1]->target);
  }
  for (int at = first; at < c.end; at++)
    if (mark_of(&c, at)->is_target) entries[at] = write_entry(&c, at);
  return c.end;
}
