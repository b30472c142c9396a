/* Writes random valid programs. An op picks the layout that it needs, and fit() bends an earlier
 * value to that with views and collectives. */
#ifndef NXS_TEST_GENERATOR_H
#define NXS_TEST_GENERATOR_H

#include "programs.h"

enum { RANK = 5, MAX_VALUES = 2048, NO_VARIABLE = -1 };

typedef struct {
  int id;
  nxs_type type;
  int rank;
  int shape[RANK];
  nxs_split split[RANK], partial;
  /* The variable that it changes with. */
  int variable;
} tensor;

static struct {
  nxs_mesh mesh;
  /* Dimensions come from a few sizes, so that shapes often agree and ops fuse. */
  int sizes[3], most_elements;
  int next_id, depth;
  tensor scope[MAX_VALUES];
  int scope_count;
} writer;

static inline int64_t elements_of(const tensor *t) {
  int64_t elements = 1;
  for (int d = 0; d < t->rank; d++)
    elements *= t->shape[d];
  return elements;
}

static inline nxs_axes axes_of(const tensor *t) {
  nxs_axes axes = 0;
  for (int d = 0; d < t->rank; d++)
    axes |= nxs_split_axes(t->split[d]);
  return axes;
}

static inline void append_split(nxs_split split) {
  for (int shift = 28; shift >= 0; shift -= 4)
    if (split >> shift & 15) append("/%u", (split >> shift & 15) - 1);
}

static inline void begin(const char *op) {
  append("%%%d = %s", writer.next_id, op);
}

/* Ends the line that begin() started with more text and the type of `t`. */
PRINTF(2) static inline tensor conclude(tensor t, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  append_list(format, arguments);
  va_end(arguments);
  append(" : %s[", nxs_types[t.type].name);
  for (int d = 0; d < t.rank; d++) {
    append("%s%d", d ? " " : "", t.shape[d]);
    append_split(t.split[d]);
  }
  append("]%s", t.partial ? " partial" : "");
  append_split(t.partial);
  append("\n");
  t.id = writer.next_id++;
  t.variable = NO_VARIABLE;
  return t;
}

#define DEFINE(t, ...) (begin(""), conclude(t, __VA_ARGS__))

static inline tensor viewing(tensor t, tensor base) {
  t.variable = base.variable;
  return t;
}

static inline tensor typed(tensor t, nxs_type type) {
  t.type = type;
  return t;
}

static inline tensor replicated(tensor t) {
  memset(t.split, 0, sizeof t.split);
  return t;
}

/* Deals the mesh axes out at random, to the dimensions not in the set `whole`. */
static inline tensor dealt(tensor t, unsigned whole) {
  t = replicated(t);
  int first = below(writer.mesh.rank);
  for (int i = 0; i < writer.mesh.rank; i++) {
    int axis = (first + i) % writer.mesh.rank, d = one_in(2) ? 0 : below(t.rank + 1);
    if (d < t.rank && !(whole >> d & 1) && writer.mesh.size[axis] > 1 && !one_in(5))
      t.split[d] = nxs_split_append(t.split[d], axis);
  }
  return t;
}

static inline void add_dimension(tensor *t, int size, nxs_split split) {
  t->shape[t->rank] = size;
  t->split[t->rank++] = split;
}

static inline tensor random_layout(int rank) {
  tensor t = {.type = one_in(3) ? NXS_S64 : NXS_S32};
  for (int d = 0; d < rank; d++) {
    int size = writer.sizes[one_in(4) ? below(3) : d % 3];
    add_dimension(&t, elements_of(&t) * size <= writer.most_elements ? size : 1 + below(2), 0);
  }
  return dealt(t, 0);
}

static inline tensor keep(tensor t) {
  return writer.scope[writer.scope_count++] = t;
}

static inline tensor pick(void) {
  return writer.scope[writer.scope_count - 1 - (one_in(2) ? 0 : below(writer.scope_count))];
}

static inline tensor constant(nxs_type type, int n) {
  return DEFINE((tensor){.type = type}, "constant %d", type == NXS_S64 ? 8 * n : 64 + 4 * n);
}

static inline tensor convert(tensor x, nxs_type type) {
  return x.type == type ? x : DEFINE(typed(x, type), "map convert %%%d", x.id);
}

static inline tensor combine(const char *function, tensor a, tensor b) {
  return DEFINE(a, "map %s %%%d %%%d", function, a.id, b.id);
}

static inline tensor reshard(tensor x, tensor like) {
  bool same = true, same_pieces = true;
  for (int d = 0; d < x.rank; d++) {
    same &= x.split[d] == like.split[d];
    same_pieces &=
        nxs_split_parts(&writer.mesh, x.split[d]) == nxs_split_parts(&writer.mesh, like.split[d]);
  }
  if (same) return x;
  const char *op = same_pieces                     ? "collective_permute"
                   : axes_of(&x) == axes_of(&like) ? "all_to_all"
                   : axes_of(&like)                ? "local_slice"
                                                   : "all_gather";
  if (op[0] == 'l' && axes_of(&x)) x = viewing(DEFINE(replicated(x), "all_gather %%%d", x.id), x);
  return viewing(DEFINE(typed(like, x.type), "%s %%%d", op, x.id), x);
}

/* Any mix of broadcast, transpose, slice, reversal and sliding window. */
static inline tensor view(tensor x, tensor like) {
  x = reshard(x, replicated(x));
  int room[RANK] = {0}, start[RANK] = {0}, moves[RANK] = {0}, step[RANK] = {0};
  for (int d = 0; d < x.rank; d++)
    room[d] = x.shape[d] - 1;
  for (int r = 0; r < like.rank; r++) {
    int length = like.shape[r] - 1, first = one_in(2) ? r : below(x.rank);
    moves[r] = -1;
    for (int i = 0; i < x.rank && moves[r] < 0; i++)
      if (room[(first + i) % x.rank] >= length) moves[r] = (first + i) % x.rank;
    if (moves[r] < 0) continue;
    step[r] = 2 * length <= room[moves[r]] && one_in(2) ? 2 : 1;
    room[moves[r]] -= step[r] * length;
    if (!one_in(4)) continue;
    start[moves[r]] += step[r] * length;
    step[r] = -step[r];
  }
  begin("view");
  for (int d = 0; d < x.rank; d++)
    append(" %d", start[d] + below(room[d] + 1));
  for (int r = 0; r < like.rank; r++)
    append(" %d %d", moves[r], step[r]);
  return viewing(conclude(typed(like, x.type), " %%%d", x.id), x);
}

static inline bool same_shape(const tensor *a, const tensor *b) {
  return a->rank == b->rank && memcmp(a->shape, b->shape, (size_t)a->rank * sizeof(int)) == 0;
}

static inline tensor fit(tensor x, tensor like) {
  return convert(same_shape(&x, &like) && !one_in(8) ? reshard(x, like) : view(x, like), like.type);
}

static inline tensor pick_like(tensor like) {
  tensor x = pick();
  for (int tries = 0; tries < 3 && !same_shape(&x, &like); tries++)
    x = pick();
  return fit(x, like);
}

/* An earlier value in which the set of dimensions `whole` is not split. */
static inline tensor unsplit(tensor x, unsigned whole) {
  for (int d = 0; d < x.rank; d++)
    if (whole >> d & 1 && x.split[d]) return reshard(x, dealt(x, whole));
  return x;
}

static inline tensor pick_ranked(void) {
  tensor x = pick();
  return x.rank >= 1 && x.rank <= 3 ? x : fit(x, random_layout(1 + below(3)));
}

static inline tensor write_map(void) {
  static const char *const functions[] = {"add", "subtract", "multiply", "bitwise_xor",
                                          "add", "max",      "min",      "remainder"};
  tensor a = pick(), b = pick_like(one_in(5) ? (tensor){.type = a.type} : a);
  if (one_in(8)) return convert(convert(a, one_in(2) ? NXS_S8 : NXS_U16), NXS_S64);
  if (one_in(8)) return DEFINE(a, "map %s %%%d", one_in(2) ? "negate" : "copy", a.id);
  if (!one_in(6)) return combine(functions[below(COUNT(functions))], a, b);
  tensor less = DEFINE(typed(a, NXS_U8), "map less %%%d %%%d", b.id, a.id), c = pick_like(a);
  return DEFINE(a, "map select %%%d %%%d %%%d", less.id, c.id, b.id);
}

static inline tensor write_reshape(void) {
  tensor x = pick(), out = {.type = x.type};
  int left = (int)elements_of(&x);
  for (int tries = 0; tries < 3; tries++) {
    int size = one_in(2) ? writer.sizes[below(3)] : 1 + below(4);
    if (left % size != 0) continue;
    add_dimension(&out, size, 0);
    left /= size;
  }
  add_dimension(&out, left, 0);
  for (int axis = 0; axis < writer.mesh.rank; axis++) {
    int d = below(out.rank);
    if (axes_of(&x) >> axis & 1) out.split[d] = nxs_split_append(out.split[d], axis);
  }
  return viewing(DEFINE(out, "reshape %%%d", x.id), x);
}

static inline nxs_split split_over(nxs_axes axes) {
  return nxs_split_rest(&writer.mesh, ~axes);
}

static inline tensor settle(tensor x, const char *function) {
  if (!x.partial) return x;
  tensor out = x;
  out.partial = 0;
  int d = below(x.rank);
  bool scatters = x.rank && !x.split[d] && one_in(2);
  if (scatters) out.split[d] = x.partial;
  return DEFINE(out, "%s %s %%%d", scatters ? "reduce_scatter" : "all_reduce", function, x.id);
}

static inline tensor reduce(tensor x, unsigned reduced, const char *function) {
  tensor out = {.type = x.type};
  begin("reduce ");
  append("%s", function);
  for (int d = 0; d < x.rank; d++) {
    if (reduced >> d & 1) append(" %d", d);
    if (!(reduced >> d & 1)) add_dimension(&out, x.shape[d], x.split[d]);
  }
  out.partial = split_over(axes_of(&x) & ~axes_of(&out));
  return settle(conclude(out, " %%%d", x.id), function);
}

static inline tensor write_reduce(void) {
  static const char *const functions[] = {"add", "add", "add", "multiply", "max", "min"};
  tensor x = pick();
  return reduce(x, (unsigned)below(1 << RANK), functions[below(COUNT(functions))]);
}

/* The shape of a softmax, which is what forms tiled groups. */
static inline tensor write_normalisation(void) {
  tensor x = pick_ranked();
  unsigned last = 1U << x.rank >> 1;
  x = unsplit(x, last);
  x = combine("add", x, pick_like(x));
  tensor total = reduce(x, last, one_in(2) ? "add" : "max");
  begin("view");
  for (int d = 0; d < total.rank; d++)
    append(" 0");
  for (int d = 0; d < total.rank; d++)
    append(" %d 1", d);
  return combine("subtract", x, conclude(x, " -1 0 %%%d", total.id));
}

/* Floats take small operands, so that their sums are exact. */
static inline tensor factor(tensor like, nxs_type type) {
  tensor x = pick_like(like);
  return nxs_is_integer(type) ? x : convert(combine("bitwise_and", x, constant(x.type, 3)), type);
}

static inline tensor write_dot(void) {
  enum { LEFT = 1, RIGHT = 2, RESULT = 4 };
  static const int kinds[] = {LEFT | RESULT, LEFT | RIGHT, RIGHT | RESULT, LEFT | RIGHT | RESULT};
  tensor loops = random_layout(1 + below(RANK - 1)), out = {.type = loops.type};
  tensor side[2] = {out, out};
  int kind[RANK] = {0}, label[RANK] = {0}, labels[2][RANK] = {{0}}, first = below(loops.rank);
  for (int i = 0; i < loops.rank; i++) {
    kind[i] = kinds[one_in(2) ? i : below(4)];
    label[i] = out.rank;
    if (kind[i] & RESULT) add_dimension(&out, loops.shape[i], loops.split[i]);
  }
  for (int n = 0, next = out.rank; n < loops.rank; n++) {
    int i = (first + n) % loops.rank;
    if (!(kind[i] & RESULT)) label[i] = next++;
    for (int s = 0; s < 2; s++) {
      if (!(kind[i] >> s & 1)) continue;
      labels[s][side[s].rank] = label[i];
      add_dimension(&side[s], loops.shape[i], loops.split[i]);
    }
  }

  out.type = one_in(3) ? loops.type : one_in(2) ? NXS_F32 : NXS_F64;
  out.partial = split_over(axes_of(&loops) & ~axes_of(&out));
  tensor a = factor(side[0], out.type), b = factor(side[1], out.type);
  begin("dot");
  for (int s = 0; s < 2; s++)
    for (int d = 0; d < side[s].rank; d++)
      append(" %d", labels[s][d]);
  return convert(settle(conclude(out, " %%%d %%%d", a.id, b.id), "add"), loops.type);
}

static inline tensor write_concatenate(void) {
  tensor first = pick_ranked();
  int axis = below(first.rank);
  first = unsplit(first, 1U << axis);
  tensor second = first, out = first;
  if (one_in(2)) second.shape[axis] = 1 + below(first.shape[axis]);
  second = pick_like(second);
  out.shape[axis] += second.shape[axis];
  return DEFINE(out, "concatenate %d %%%d %%%d", axis, first.id, second.id);
}

static inline tensor write_pad(void) {
  unsigned padded = (unsigned)below(8);
  tensor x = unsplit(pick_ranked(), padded), fill = pick_like((tensor){.type = x.type}), out = x;
  begin("pad");
  for (int d = 0; d < x.rank; d++) {
    int limit = padded >> d & 1 ? 3 : 1;
    int low = below(limit), high = below(limit), interior = limit > 1 && one_in(4);
    append(" %d %d %d", low, high, interior);
    out.shape[d] += low + high + interior * (x.shape[d] - 1);
  }
  return conclude(out, " %%%d %%%d", x.id, fill.id);
}

static inline tensor write_indexing(tensor x, bool scatters) {
  unsigned indexed = 1 + (unsigned)below((1 << x.rank) - 1);
  x = unsplit(x, indexed);
  tensor indices = {.type = NXS_S64}, windows = {.type = x.type};
  for (int batch = below(3); batch > 0; batch--) {
    nxs_split split = scatters || one_in(2) ? 0 : split_over(~(axes_of(&x) | axes_of(&indices)));
    add_dimension(&indices, 1 + below(3), split);
    add_dimension(&windows, indices.shape[indices.rank - 1], split);
  }
  add_dimension(&indices, __builtin_popcount(indexed), 0);
  for (int d = 0; d < x.rank; d++)
    add_dimension(&windows, indexed >> d & 1 ? 1 + below(x.shape[d]) : x.shape[d], x.split[d]);

  indices = pick_like(indices);
  if (!one_in(4)) indices = combine("remainder", indices, constant(NXS_S64, 2 + below(3)));
  if (scatters) windows = pick_like(windows);
  begin(!scatters ? "gather" : one_in(2) ? "scatter add" : "scatter copy");
  for (int d = 0; d < x.rank; d++)
    if (indexed >> d & 1) append(" %d", d);
  return scatters ? conclude(x, " %%%d %%%d %%%d", x.id, indices.id, windows.id)
                  : conclude(windows, " %%%d %%%d", x.id, indices.id);
}

static inline void write_ops(int count);

static inline tensor variable(tensor like, bool initialised) {
  tensor v = initialised ? DEFINE(like, "variable %%%d", like.id) : DEFINE(like, "variable");
  v.variable = v.id;
  return v;
}

/* Writes some ops, then assigns all the variables as if at once. */
static inline void write_body(const tensor *variables, int count) {
  int outer_count = writer.scope_count;
  tensor next[3];
  /* As the Elixir encoder does. */
  bool always_copies = one_in(2);
  writer.depth++;
  write_ops(below(5));
  for (int i = 0; i < count; i++) {
    tensor v = variables[i];
    bool readable = writer.scope[outer_count - 1].id == variables[count - 1].id;
    next[i] = !readable || one_in(2)                    ? pick_like(v)
              : v.rank >= 1 && v.rank <= 3 && one_in(3) ? fit(write_indexing(v, true), v)
                                                        : combine("add", v, pick_like(v));
    if (always_copies || (next[i].variable >= variables[0].id && next[i].variable < v.id))
      next[i] = DEFINE(v, "map copy %%%d", next[i].id);
  }
  for (int i = 0; i < count; i++)
    append("assign %%%d %%%d\n", variables[i].id, next[i].id);
  writer.depth--;
  writer.scope_count = outer_count;
}

static inline void write_loop(void) {
  tensor counter = variable(constant(NXS_S32, 0), true), state[3];
  int count = 1 + below(3);
  for (int i = 0; i < count; i++)
    state[i] = variable(pick(), true);
  for (int i = 0; i < count; i++)
    keep(state[i]);
  append("loop\n");
  tensor limit = constant(NXS_S32, below(4));
  tensor more = DEFINE(typed(limit, NXS_U8), "map less %%%d %%%d", counter.id, limit.id);
  append("break_unless %%%d\n", more.id);
  write_body(state, count);
  append("assign %%%d %%%d\nend\n", counter.id, combine("add", counter, constant(NXS_S32, 1)).id);
}

static inline void write_if(void) {
  tensor scalar = pick_like((tensor){.type = NXS_S32}), results[2];
  tensor odd = convert(combine("bitwise_and", scalar, constant(NXS_S32, 1)), NXS_U8);
  int count = 1 + below(2);
  bool has_else = !one_in(3);
  for (int i = 0; i < count; i++)
    results[i] = variable(pick(), !has_else);
  append("if %%%d\n", odd.id);
  write_body(results, count);
  if (has_else) {
    append("else\n");
    write_body(results, count);
  }
  append("end\n");
  for (int i = 0; i < count; i++)
    keep(results[i]);
}

static inline tensor write_value(void) {
  tensor x = pick();
  switch (below(16)) {
  case 0: return view(x, random_layout(below(4)));
  case 1: return reshard(x, dealt(x, 0));
  case 2: return write_reshape();
  case 3:
  case 4: return write_reduce();
  case 5:
  case 6: return write_normalisation();
  case 7: return write_dot();
  case 8: return write_concatenate();
  case 9: return write_pad();
  case 10: return write_indexing(pick_ranked(), false);
  case 11: return write_indexing(pick_ranked(), true);
  default: return write_map();
  }
}

static inline void write_ops(int count) {
  while (count--) {
    if (writer.depth < 2 && one_in(8)) {
      (one_in(3) ? write_if : write_loop)();
      continue;
    }
    tensor x = write_value();
    keep(elements_of(&x) > 2 * (int64_t)writer.most_elements ? view(x, random_layout(2)) : x);
  }
}

/* Starts a program on a mesh of 1 to 8 devices and up to three axes. */
static inline void write_mesh(void) {
  writer.next_id = writer.depth = writer.scope_count = 0;
  writer.mesh = (nxs_mesh){.rank = 1 + below(3), .devices = 1};
  program("mesh");
  for (int axis = 0; axis < writer.mesh.rank; axis++) {
    int most = 8 / writer.mesh.devices;
    writer.mesh.size[axis] = most >= 2 && one_in(2) ? 2 : 1 + below(most);
    writer.mesh.devices *= writer.mesh.size[axis];
    append(" %d", writer.mesh.size[axis]);
  }
  append("\n");
}

/* A large program has tensors that reach tiled groups, BLAS and divided replicas. */
static inline const char *random_program(uint64_t seed, bool large) {
  random_state = seed;
  write_mesh();
  for (int i = 0; i < 3; i++)
    writer.sizes[i] = 1 + below(one_in(4) ? 20 : 7);
  writer.most_elements = large ? 70000 : 2000;
  if (large) {
    writer.sizes[2] = 1 + below(4);
    writer.sizes[0] = 2 + below(one_in(2) ? 30 : 400);
    writer.sizes[1] = (34000 + below(30000)) / writer.sizes[0] / writer.sizes[2];
  }

  tensor counted = random_layout(2);
  keep(DEFINE(counted, "iota %s", one_in(2) ? "0 1" : one_in(2) ? "1 0" : "1"));
  for (int i = 0; i < 3; i++) {
    tensor input = random_layout(large ? 3 : below(4));
    keep(DEFINE(input, "input %d", one_in(2)));
  }
  write_ops(2 + below(12));
  append("return %%%d", writer.scope[writer.scope_count - 1].id);
  for (int extra = below(4); extra > 0; extra--)
    append(" %%%d", pick().id);
  return source;
}

#endif
