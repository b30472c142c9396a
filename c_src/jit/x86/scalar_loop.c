/* The bases stay in RBX, and the rounds that are left in R12. */
#include "jit/x86/scalar_loop.h"

#include <string.h>

enum { MOST_STEPS = 256 };

static bool suits(const nxs_schedule *schedule, const nxs_step *step) {
  if (!step->follows_lightly || step->kind == &nxs_loop_step || step->kind == &nxs_swap_step)
    return false;
  for (int i = 0; i < step->scalar_op_count; i++)
    for (int p = 0; p < 4; p++)
      if (step->scalar_op[i].operand[p].offset > INT32_MAX) return false;
  return !step->scalar_op || step->kind == &nxs_test_step || step->repeated ||
         schedule->mesh.devices == 1;
}

bool nxs_heads_scalar_loop(const nxs_schedule *schedule, int head) {
  nxs_step *const *steps = schedule->steps.at;
  if (head == 0 || steps[head - 1]->kind != &nxs_loop_step) return false;
  for (int i = head; i < steps[head - 1]->target; i++)
    if (i - head == MOST_STEPS || !suits(schedule, steps[i])) return false;
  return true;
}

static void point(nxs_assembly *a, nxs_register r, nxs_place place) {
  nxs_x86_integer(a, MOV_FROM, r, (nxs_memory_at){RBX, place.base * (int)sizeof(char *), false});
  if (place.offset) nxs_x86_add(a, r, (int32_t)place.offset);
}

static void call(nxs_assembly *a, const nxs_scalar_op *op) {
  static const nxs_register arguments[] = {RDI, RSI, RDX, RCX};
  uint64_t function;
  memcpy(&function, &op->run, sizeof function);
  for (int p = 0; p < 4; p++)
    point(a, arguments[p], op->operand[p]);
  nxs_x86_set(a, R8, 1);
  nxs_x86_set(a, R9, op->type);
  nxs_x86_set(a, RAX, function);
  NXS_X86_BYTES(a, 0xFF, 0xD0); /* call rax */
}

/* Returns the label of the step's jump forward, or 0. A test leaves the flags for the next step. */
static int write_step(nxs_assembly *a, const nxs_step *step) {
  if (step->kind == &nxs_test_step) {
    point(a, RAX, step->scalar_op->operand[0]);
    NXS_X86_BYTES(a, 0x80, 0x38, 0x00); /* cmp byte [rax], 0 */
    return 0;
  }
  for (int i = 0; i < step->scalar_op_count; i++)
    call(a, &step->scalar_op[i]);
  if (!step->kind->is_control || step->kind == &nxs_end_step) return 0;
  if (step->kind == &nxs_else_step) NXS_X86_BYTES(a, 0x31, 0xC0); /* xor eax, eax */
  return nxs_x86_jump(a, IF_ZERO, 0);
}

static void leave(nxs_assembly *a, int next_step) {
  nxs_x86_set(a, RAX, (uint64_t)next_step);
  nxs_x86_pop(a, RBP);
  nxs_x86_pop(a, R12);
  nxs_x86_pop(a, RBX);
  NXS_X86_BYTES(a, 0xC3); /* ret */
}

int nxs_write_scalar_loop(nxs_assembly *a, const nxs_schedule *schedule, int head) {
  nxs_step *const *steps = schedule->steps.at;
  int after = steps[head - 1]->target, label[MOST_STEPS] = {0}, ops = 0;
  for (int i = head; i < after; i++)
    ops += 1 + steps[i]->scalar_op_count;

  int entry = nxs_x86_begin_function(a);
  nxs_x86_push(a, RBX);
  nxs_x86_push(a, R12);
  /* Only so that the stack is aligned at the calls. */
  nxs_x86_push(a, RBP);
  NXS_X86_BYTES(a, 0x48, 0x89, 0xFB); /* mov rbx, rdi */
  nxs_x86_set(a, R12, (uint64_t)nxs_ceil_div(NXS_SCALAR_OPS_AT_ONCE, nxs_max(1, ops)));
  for (int i = head, top = a->bytes.count; i <= after; i++) {
    if (i == after) {
      nxs_x86_add(a, R12, -1);
      nxs_x86_jump(a, IF_NOT_ZERO, top);
      leave(a, head);
    }
    for (int from = head; from < i; from++)
      if (label[from - head] && steps[from]->target == i) nxs_x86_land(a, label[from - head]);
    if (i < after) label[i - head] = write_step(a, steps[i]);
  }
  leave(a, after);
  return entry;
}
