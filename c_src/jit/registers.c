/* Goes through the operations in order, and through the vectors for each. When registers run out,
 * the value that is needed last gives way. */
#include "jit/registers.h"

enum { MOST_REGISTERS = 32, NONE = -1, NEVER = NXS_MAX_BODY };

/* One vector of an operation's value. */
typedef struct {
  int16_t op, vector;
  /* The next operation that needs it. */
  int16_t next;
  int8_t in_register, in_slot;
} instance;

typedef struct {
  nxs_assembly *a;
  const nxs_body *body;
  nxs_round round;
  /* By operation: its first user, and the user of each argument after itself. */
  int16_t first_use[NXS_MAX_BODY], later_use[NXS_MAX_BODY][3];
  instance value[NXS_MAX_BODY][NXS_CODE_UNROLL];
  /* A bit for each register that exists, and does not hold the accumulator, its NaNs or the
   * mask. */
  uint32_t usable;
  instance *holder[MOST_REGISTERS];
  /* A bit for each register that the current instruction needs, and each slot in use. */
  unsigned pinned;
  uint64_t slots;
  bool overflowed;
} allocator;

static bool is_needed(const allocator *r, int op) {
  nxs_vector_opcode opcode = r->body->op[op].opcode;
  return opcode == NXS_V_STORE || opcode == NXS_V_REDUCE || opcode == NXS_V_DOUBT ||
         r->first_use[op] != NEVER;
}

static void find_uses(allocator *r) {
  for (int op = 0; op < r->body->count; op++)
    r->first_use[op] = NEVER;
  for (int op = r->body->count - 1; op >= 0; op--) {
    const int *argument = r->body->op[op].argument;
    for (int v = 0; v < r->round.vectors; v++)
      r->value[op][v] = (instance){(int16_t)op, (int16_t)v, r->first_use[op], NONE, NONE};
    if (!is_needed(r, op)) continue;
    for (int i = 0; i < 3 && argument[i] != NXS_NO_VALUE; i++)
      r->later_use[op][i] = r->first_use[argument[i]];
    for (int i = 0; i < 3 && argument[i] != NXS_NO_VALUE; i++)
      r->first_use[argument[i]] = (int16_t)op;
  }
}

static void evict(allocator *r, int reg) {
  instance *x = r->holder[reg];
  if (x->in_slot == NONE && nxs_computes(r->body->op[x->op].opcode)) {
    r->overflowed |= r->slots == UINT64_MAX;
    x->in_slot = (int8_t)(r->overflowed ? 0 : __builtin_ctzll(~r->slots));
    r->slots |= UINT64_C(1) << x->in_slot;
    nxs_emit_spill(r->a, reg, x->in_slot);
  }
  x->in_register = NONE;
  r->holder[reg] = NULL;
}

/* A value that needs no store goes first, unless the current operation has yet to use it. */
static int reluctance(const allocator *r, const instance *x, int op) {
  bool stored = x->in_slot != NONE || !nxs_computes(r->body->op[x->op].opcode);
  return -(x->next * NXS_CODE_UNROLL + x->vector) - (stored && x->next > op ? 4 * NEVER : 0);
}

static int free_register(allocator *r, int op) {
  int best = NONE;
  for (int reg = 0; reg < MOST_REGISTERS; reg++) {
    if ((r->pinned | ~r->usable) >> reg & 1) continue;
    if (best == NONE || !r->holder[reg] ||
        reluctance(r, r->holder[reg], op) < reluctance(r, r->holder[best], op))
      best = reg;
    if (!r->holder[best]) break;
  }
  if (r->holder[best]) evict(r, best);
  r->pinned |= 1U << best;
  return best;
}

static void put(allocator *r, instance *x, int reg) {
  r->holder[reg] = x;
  x->in_register = (int8_t)reg;
}

static void load_operand(allocator *r, int reg, nxs_vector_at at, int user) {
  if (!r->a->code->strides[at.operand]) {
    nxs_emit_load(r->a, reg, at);
    return;
  }
  unsigned held = r->pinned;
  nxs_emit_strided_load(r->a, reg, at, free_register(r, user));
  r->pinned = held;
}

static void load(allocator *r, const instance *x, int reg, int user) {
  const nxs_vector_op *source = &r->body->op[x->op];
  switch (source->opcode) {
  case NXS_V_CONSTANT: nxs_emit_constant(r->a, reg, r->body, x->op); break;
  case NXS_V_BROADCAST: nxs_emit_broadcast(r->a, reg, source->number, source->half); break;
  case NXS_V_LOAD:
    load_operand(r, reg, nxs_vector_of(r->round, source->number, x->vector, source->half), user);
    break;
  default: nxs_emit_reload(r->a, reg, x->in_slot); break;
  }
}

static instance *argument_of(allocator *r, int op, int i, int vector) {
  int source = r->body->op[op].argument[i];
  return &r->value[source][r->body->op[source].uniform ? 0 : vector];
}

/* Brings an operation's arguments into pinned registers, and returns how many it has. */
static int gather(allocator *r, int op, int vector, int *reg) {
  int count = 0;
  for (; count < 3 && r->body->op[op].argument[count] != NXS_NO_VALUE; count++) {
    const instance *x = argument_of(r, op, count, vector);
    if (x->in_register != NONE) r->pinned |= 1U << x->in_register;
  }
  for (int i = 0; i < count; i++) {
    instance *x = argument_of(r, op, i, vector);
    if (x->in_register == NONE) {
      put(r, x, free_register(r, op));
      load(r, x, x->in_register, op);
    }
    reg[i] = (unsigned char)x->in_register;
  }
  return count;
}

/* Frees the registers and slots of the arguments that nothing needs any more. */
static void retire(allocator *r, int op, int vector, int count) {
  bool is_last = r->body->op[op].uniform || vector == r->round.vectors - 1;
  for (int i = 0; i < count; i++) {
    instance *x = argument_of(r, op, i, vector);
    if (is_last || !r->body->op[x->op].uniform) x->next = r->later_use[op][i];
    if (x->next != NEVER) continue;
    if (x->in_register != NONE) r->holder[x->in_register] = NULL;
    if (x->in_slot != NONE) r->slots &= ~(UINT64_C(1) << x->in_slot);
    x->in_register = x->in_slot = NONE;
  }
}

static void compute(allocator *r, int op, int vector) {
  const nxs_vector_op *o = &r->body->op[op], *source = &r->body->op[o->argument[0]];
  if (nxs_widens(o->opcode) && source->opcode == NXS_V_LOAD &&
      !r->a->code->strides[source->number] &&
      (!r->round.masked || r->a->code->picks[source->number].pixel)) {
    retire(r, op, vector, 1);
    put(r, &r->value[op][vector], free_register(r, op));
    nxs_emit_widening_load(r->a, o->opcode, r->value[op][vector].in_register,
                           nxs_vector_of(r->round, source->number, vector, 0));
    return;
  }
  int reg[3] = {0}, count = gather(r, op, vector, reg), to = NONE;
  retire(r, op, vector, count);
  for (int i = 0; i < count; i++)
    if (!r->holder[reg[i]]) to = reg[i];
  if (to == NONE) to = free_register(r, op);
  put(r, &r->value[op][vector], to);
  nxs_emit_compute(r->a, o->opcode, o->wide, to, reg, (int)o->number);
}

/* Stores or loads the registers that the allocator does not hand out. */
static void move_reserved(const allocator *r, void (*move)(nxs_assembly *, int, int)) {
  for (int i = 0; i < NXS_CODE_UNROLL; i++)
    if (~r->usable >> (NXS_ACCUMULATOR_REGISTER - i) & 1)
      move(r->a, NXS_ACCUMULATOR_REGISTER - i, NXS_CODE_SPILLS + i);
}

static void pass_arguments(allocator *r, int op, int vectors, nxs_type type) {
  for (int vector = 0; vector < vectors; vector++, r->pinned = 0) {
    int reg[3] = {0}, count = gather(r, op, vector, reg);
    for (int i = 0; i < count; i++)
      nxs_emit_argument(r->a, type, i, vector, reg[i]);
    retire(r, op, vector, count);
  }
}

static void look_up(allocator *r, int op, int vectors) {
  int to[NXS_CODE_UNROLL];
  pass_arguments(r, op, vectors, NXS_S32);
  for (int vector = 0; vector < vectors; vector++)
    put(r, &r->value[op][vector], to[vector] = free_register(r, op));
  nxs_emit_lookup(r->a, nxs_vector_of(r->round, r->body->op[op].number, vectors - 1, 0), to,
                  free_register(r, op));
}

static void call(allocator *r, int op, int vectors) {
  const nxs_callee *callee = &r->body->callee[r->body->op[op].number];
  pass_arguments(r, op, vectors, callee->type);
  for (int reg = 0; reg < MOST_REGISTERS; reg++)
    if (r->holder[reg]) evict(r, reg);
  move_reserved(r, nxs_emit_spill);
  nxs_emit_call(r->a, callee, vectors);
  move_reserved(r, nxs_emit_reload);
  nxs_emit_round_start(r->a, r->round.masked);
  for (int vector = 0; vector < vectors; vector++) {
    put(r, &r->value[op][vector], free_register(r, op));
    nxs_emit_result(r->a, callee->type, vector, r->value[op][vector].in_register);
  }
}

static void write_out(allocator *r, int op, int vector) {
  int reg[3] = {0};
  gather(r, op, vector, reg);
  nxs_vector_at at = nxs_vector_of(r->round, r->body->op[op].number, vector, r->body->op[op].half);
  at.non_temporal = r->round.non_temporal && r->round.non_temporal[at.operand].non_temporal;
  nxs_emit_store(r->a, reg[0], at);
  retire(r, op, vector, 1);
}

static void gather_doubts(allocator *r, int op) {
  int all = free_register(r, op), spare = free_register(r, op);
  unsigned held = r->pinned;
  nxs_emit_reload(r->a, all, NXS_DOUBTS_SLOT);
  for (int vector = 0; vector < (r->body->op[op].uniform ? 1 : r->round.vectors);
       vector++, r->pinned = held) {
    int reg[3] = {0, NXS_WIDE_MASK_REGISTER};
    gather(r, op, vector, reg);
    retire(r, op, vector, 1);
    if (r->round.masked) nxs_emit_compute(r->a, NXS_V_AND, false, spare, reg, 0);
    nxs_emit_compute(r->a, NXS_V_OR, false, all, (int[3]){all, r->round.masked ? spare : reg[0]},
                     0);
  }
  nxs_emit_spill(r->a, all, NXS_DOUBTS_SLOT);
}

static void binary(const allocator *r, nxs_vector_opcode opcode, int to, int x, int y) {
  nxs_emit_compute(r->a, opcode, r->body->op[r->body->identity].wide, to, (int[3]){x, y}, 0);
}

/* Returns the register of a vector's terms, which is `spare` if some lanes must change nothing. */
static int terms_of(allocator *r, int op, int vector, int spare) {
  int reg[3] = {0};
  gather(r, op, vector, reg);
  retire(r, op, vector, 1);
  if (!r->round.masked) return reg[0];
  int mask = r->body->op[op].wide ? NXS_WIDE_MASK_REGISTER : NXS_MASK_REGISTER;
  nxs_emit_constant(r->a, spare, r->body, r->body->identity);
  nxs_emit_compute(r->a, NXS_V_SELECT, false, spare, (int[]){mask, reg[0], spare}, 0);
  return spare;
}

/* An extreme gives its second operand if either is NaN, so only the first one's needs keeping. */
static void reduce_down(allocator *r, int op) {
  int part = free_register(r, op), is_nan = free_register(r, op);
  unsigned held = r->pinned;
  for (int vector = 0; vector < r->round.vectors; vector++, r->pinned = held) {
    int terms = terms_of(r, op, vector, part), total = NXS_ACCUMULATOR_REGISTER - vector;
    binary(r, r->body->combine, r->body->seeks_nan ? part : total, total, terms);
    if (!r->body->seeks_nan) continue;
    binary(r, NXS_V_UNORDERED, is_nan, total, total);
    nxs_emit_compute(r->a, NXS_V_SELECT, false, total, (int[]){is_nan, total, part}, 0);
  }
}

/* The vectors are combined first, so that the accumulator's chain of operations is short. */
static void reduce(allocator *r, int op) {
  int part = free_register(r, op), spare = free_register(r, op), so_far = part;
  unsigned held = r->pinned;
  for (int vector = 0; vector < r->round.vectors; vector++) {
    int terms = terms_of(r, op, vector, part);
    /* A maximum passes on a NaN in its second operand, so one comparison covers two vectors. */
    if (r->body->seeks_nan && (vector % 2 || vector == r->round.vectors - 1)) {
      binary(r, NXS_V_UNORDERED, spare, vector ? so_far : terms, terms);
      binary(r, NXS_V_OR, NXS_NAN_REGISTER, NXS_NAN_REGISTER, spare);
    }
    if (vector) binary(r, r->body->combine, part, so_far, terms);
    so_far = vector ? part : terms;
    r->pinned = held | 1U << so_far;
  }
  binary(r, r->body->combine, NXS_ACCUMULATOR_REGISTER, NXS_ACCUMULATOR_REGISTER, so_far);
}

bool nxs_write_round(nxs_assembly *a, const nxs_body *body, nxs_round round) {
  allocator r;
  r.a = a;
  r.body = body;
  r.round = round;
  r.usable = nxs_vector_registers(a);
  r.usable &= ~(body->seeks_nan << NXS_NAN_REGISTER | round.masked << NXS_MASK_REGISTER);
  if (round.masked && nxs_has_wide_lanes(a)) r.usable &= ~(1U << NXS_WIDE_MASK_REGISTER);
  for (int op = 0; op < body->count; op++)
    if (body->op[op].opcode == NXS_V_REDUCE) r.usable &= ~(1U << NXS_ACCUMULATOR_REGISTER);
  for (int vector = 0; vector < round.vectors && round.goes_down; vector++)
    r.usable &= ~(1U << (NXS_ACCUMULATOR_REGISTER - vector));
  for (int reg = 0; reg < MOST_REGISTERS; reg++)
    r.holder[reg] = NULL;
  r.slots = 0;
  r.overflowed = false;
  find_uses(&r);

  nxs_emit_round_start(a, round.masked);
  for (int op = 0; op < body->count; op++) {
    nxs_vector_opcode opcode = body->op[op].opcode;
    int vectors = body->op[op].uniform || opcode == NXS_V_REDUCE ? 1 : round.vectors;
    for (int vector = 0; vector < vectors && is_needed(&r, op); vector++) {
      r.pinned = 0;
      if (opcode == NXS_V_CALL && vector == 0) call(&r, op, vectors);
      if (opcode == NXS_V_LOOK_UP && vector == 0) look_up(&r, op, vectors);
      if (opcode < NXS_V_CALL && nxs_computes(opcode)) compute(&r, op, vector);
      if (opcode == NXS_V_DOUBT && vector == 0) gather_doubts(&r, op);
      if (opcode == NXS_V_STORE) write_out(&r, op, vector);
      if (opcode == NXS_V_REDUCE) (round.goes_down ? reduce_down : reduce)(&r, op);
    }
  }
  return !r.overflowed;
}
