/* The multishift method of Braman, Byers and Mathias. Each move is made within a small window on
 * the diagonal, and gives a unitary U: it looks for converged eigenvalues at the bottom, or chases
 * a chain of bulges a little further down. While one device makes a move, the others apply the U
 * before it to the rest of H. Nothing waits for Z, so that catches up during the slow searches. */
#include "kernels/linalg/schur.h"

#include <complex.h>
#include <math.h>
#include <string.h>

#include "kernels/bulges.h"
#include "kernels/linalg/panels.h"
#include "kernels/pieces.h"
#include "kernels/team.h"

enum {
  SHORTEST_SIDE = 128,
  MOST_SHIFTS = 128,
  MOST_WAITING = 256,
  /* The rows or columns of a task. */
  PIECE = 128,
  /* Of searches in a row that find nothing. */
  STALLS_TO_JOLT = 6,
  MOST_STALLS = 40,
  BULGES_IN_CHAIN = 12,
  CHASED_SIDE = 2 * NXS_BULGE_SPACING * BULGES_IN_CHAIN,
};

typedef struct {
  nxs_range window;
  char *u;
} move;

typedef struct {
  const nxs_problem *problem;
  nxs_block h, z;
  char *values, *work, *rooms;
  int64_t searched, side;
  /* The columns of H that must be kept up to date. */
  int64_t kept;
  /* A ring. Z has had the moves before `applied`, and in this round gets those before `due`. */
  move waiting[MOST_WAITING];
  int64_t capacity, made, applied, due;
  /* The last move, and what of its rows and columns the team updates. */
  move last;
  nxs_range above, beside;
  /* The next one chases a chain, if it has one. */
  move next;
  const nxs_chain *chain;
  int window;
  nxs_deflation found;
} iteration;

/* Fewer than LAPACK takes, since the search that finds them runs on one device. */
static int64_t shifts_for(int64_t n) {
  return nxs_min(MOST_SHIFTS, nxs_round_up((int64_t)sqrt((double)n), 8));
}

static int64_t length_of(nxs_range range) {
  return nxs_max(0, range.end - range.start);
}

static int64_t pieces_in(nxs_range range) {
  return nxs_ceil_div(length_of(range), PIECE);
}

static nxs_range piece_of(nxs_range range, int64_t piece) {
  int64_t start = range.start + piece * PIECE;
  return (nxs_range){start, nxs_min(range.end, start + PIECE)};
}

static int64_t room_bytes(const iteration *it) {
  return nxs_room(it->h.type, it->side * nxs_max(PIECE, it->side));
}

static void lay_out(iteration *it, nxs_pieces *pieces) {
  int64_t n = it->h.rows;
  it->searched = shifts_for(n) * 3 / 2;
  it->side = nxs_max(CHASED_SIDE, it->searched + 1);
  it->work = nxs_piece(pieces, nxs_room(it->h.type, nxs_laqr3_workspace(it->searched + 1)));
  it->rooms = nxs_piece(pieces, (2 * nxs_ceil_div(n, PIECE) + 2) * room_bytes(it));
}

int64_t nxs_schur_scratch(nxs_type type, int64_t n) {
  nxs_pieces pieces = {0};
  if (n >= SHORTEST_SIDE) lay_out(&(iteration){.h = nxs_dense_block(type, NULL, n, n)}, &pieces);
  return pieces.used;
}

static nxs_block u_of(const iteration *it, move m) {
  return nxs_dense_block(it->h.type, m.u, length_of(m.window), length_of(m.window));
}

/* Overwrites A with U^H A or with A U. */
static void transform(nxs_block a, nxs_block u, bool from_left, char *room) {
  if (a.rows <= 0 || a.columns <= 0) return;
  nxs_block old = nxs_dense_block(a.type, room, a.rows, a.columns);
  nxs_copy_block(old, a);
  nxs_block_product(a, NXS_OVERWRITES, from_left ? u : old, from_left, from_left ? old : u);
}

static void update_rows(const iteration *it, nxs_block a, nxs_range rows, move m, char *room) {
  transform(nxs_part_of(a, rows, m.window), u_of(it, m), false, room);
}

static void update_columns(const iteration *it, nxs_range columns, char *room) {
  transform(nxs_part_of(it->h, it->last.window, columns), u_of(it, it->last), true, room);
}

/* It first brings its own window up to date. */
static void make_move(iteration *it, char *room) {
  nxs_range window = it->next.window, last = it->last.window;
  if (length_of(last)) {
    update_rows(it, it->h, (nxs_range){it->above.end, last.start}, it->last, room);
    update_columns(it, (nxs_range){last.end, it->beside.start}, room);
  }
  if (!length_of(window)) return;
  nxs_type type = it->h.type;
  nxs_set_identity(u_of(it, it->next), 0);
  if (it->chain) {
    it->problem->isa->bulges->chase[type](it->chain, it->next.u);
    return;
  }
  char *values = it->values + window.start * nxs_width(type);
  char *imaginary = nxs_is_complex(type) ? NULL : values + (int64_t)it->h.rows * nxs_width(type);
  it->found = nxs_laqr3(nxs_part_of(it->h, window, window), it->window, values, imaginary,
                        it->next.u, it->work);
}

static void run_task(void *context, int64_t task) {
  iteration *it = context;
  char *room = it->rooms + task * room_bytes(it);
  int64_t beside = task - 1, above = beside - pieces_in(it->beside),
          of_z = above - pieces_in(it->above);
  if (task == 0) {
    make_move(it, room);
  } else if (above < 0) {
    update_columns(it, piece_of(it->beside, beside), room);
  } else if (of_z < 0) {
    update_rows(it, it->h, piece_of(it->above, above), it->last, room);
  } else {
    for (int64_t i = it->applied; i < it->due; i++)
      update_rows(it, it->z, piece_of((nxs_range){0, it->z.rows}, of_z),
                  it->waiting[i % it->capacity], room);
  }
}

/* An empty window only finishes the moves so far. */
static void run_round(iteration *it, nxs_range window, const nxs_chain *chain) {
  nxs_range last = it->last.window;
  bool meets = window.start < last.end && last.start < window.end;
  it->above = (nxs_range){0, meets ? nxs_min(last.start, window.start) : last.start};
  it->beside = (nxs_range){meets ? nxs_max(last.end, window.end) : last.end, it->kept};
  if (!length_of(last)) it->above = it->beside = (nxs_range){0, 0};

  it->waiting[it->made % it->capacity].window = window;
  it->next = it->waiting[it->made % it->capacity];
  it->chain = chain;
  bool is_full = it->made + 1 - it->applied == it->capacity;
  it->due = !chain || is_full ? it->made : it->applied;
  int64_t for_z = it->z.data && it->due > it->applied ? nxs_ceil_div(it->z.rows, PIECE) : 0;
  nxs_team_run(it->problem->team, 1 + pieces_in(it->beside) + pieces_in(it->above) + for_z,
               run_task, it);
  it->applied = it->due;
  it->last = it->next;
  it->made++;
}

static c128 element(const iteration *it, int64_t row, int64_t column) {
  return nxs_get(it->h.type, it->h.data, column * it->h.pitch + row);
}

/* The test of Ahues and Tisseur, for the element left of the diagonal. */
static bool is_negligible(const iteration *it, int64_t row) {
  double ulp = nxs_epsilon(it->h.type), tiny = nxs_negligible(it->h.type, it->h.rows);
  c128 first = element(it, row - 1, row - 1), second = element(it, row, row);
  double below = cabs(element(it, row, row - 1)), gap = cabs(first - second);
  if (below <= tiny) return true;
  if (below > ulp * (cabs(first) + cabs(second))) return false;
  double scale = gap + cabs(second);
  return below * (cabs(element(it, row - 1, row)) / scale) <=
         fmax(tiny, ulp * gap * (cabs(second) / scale));
}

/* Where the unreduced block starts that ends before `end`. */
static int64_t top_of_block(const iteration *it, int64_t end) {
  int64_t top = end - 1;
  while (top > 0 && !is_negligible(it, top))
    top--;
  if (top > 0) nxs_set(it->h.type, it->h.data, (top - 1) * it->h.pitch + top, 0);
  return top;
}

/* Takes the last estimates before `end` in pairs, and returns how many pairs. */
static int64_t pair_shifts(const iteration *it, int64_t end, c128 *shifts) {
  nxs_type type = it->h.type;
  int64_t count = 0, most = shifts_for(it->h.rows), single = -1;
  for (int64_t i = end - 1; i >= end - it->found.shifts && count < most; i--) {
    c128 value = nxs_get(type, it->values, i);
    double imaginary = nxs_is_complex(type) ? 0 : creal(nxs_get(type, it->values, it->h.rows + i));
    if (imaginary != 0) {
      shifts[count++] = nxs_complex(creal(value), imaginary);
      shifts[count++] = nxs_complex(creal(value), -imaginary);
      i--;
    } else if (single >= 0) {
      shifts[count++] = nxs_get(type, it->values, single);
      shifts[count++] = value;
      single = -1;
    } else {
      single = i;
    }
  }
  return count / 2;
}

/* Exceptional shifts, near the last diagonal elements, break a symmetry that the others keep. */
static int64_t jolting_shifts(const iteration *it, int64_t end, c128 *shifts) {
  int64_t count = shifts_for(it->h.rows);
  for (int64_t i = 0, row = end - 1; i < count; i += 2, row -= 2) {
    double size = cabs(element(it, row, row - 1)) + cabs(element(it, row - 1, row - 2));
    shifts[i] = element(it, row, row) + size * nxs_complex(0.75, 0.66);
    shifts[i + 1] = element(it, row, row) + size * nxs_complex(0.75, -0.66);
  }
  return count / 2;
}

static void sweep(iteration *it, nxs_range active, bool jolts) {
  c128 shifts[MOST_SHIFTS];
  int64_t pairs = (jolts ? jolting_shifts : pair_shifts)(it, active.end, shifts);
  for (int64_t done = 0, chains = nxs_ceil_div(pairs, BULGES_IN_CHAIN); chains; chains--) {
    nxs_chain chain = {it->h.data, it->h.pitch, active, shifts + 2 * done, (pairs - done) / chains,
                       {0, 0}};
    int64_t tail = NXS_BULGE_SPACING * (chain.bulges - 1), steps = length_of(active) - 1 + tail;
    for (done += chain.bulges; chain.steps.end < steps;) {
      int64_t start = chain.steps.end;
      chain.steps = (nxs_range){start, nxs_min(steps, nxs_max(0, start - tail) + CHASED_SIDE - 2)};
      run_round(it, nxs_chain_window(&chain), &chain);
    }
  }
}

bool nxs_schur(const nxs_problem *p, nxs_block h, char *values, char *z, char *spare,
               char *scratch) {
  int64_t n = h.rows, end = n;
  if (n < SHORTEST_SIDE) return false;
  iteration it = {p, h, nxs_dense_block(h.type, z, n, n), values, .kept = n};
  lay_out(&it, &(nxs_pieces){scratch, 0});
  /* The shortest side leaves room for three. */
  it.capacity = nxs_min(MOST_WAITING, n * n / (it.side * it.side));
  for (int64_t i = 0; i < it.capacity; i++)
    it.waiting[i].u = spare + i * it.side * it.side * nxs_width(h.type);

  for (int stalls = 0; end > 0 && stalls < MOST_STALLS;) {
    int64_t top = top_of_block(&it, end);
    /* A window inside the block comes with the column that ties it to the rest. */
    it.window = (int)(end - top <= it.searched + 1 ? end - top : it.searched);
    run_round(&it, (nxs_range){nxs_max(top, end - it.window - 1), end}, NULL);
    end -= it.found.converged;
    if (!z) it.kept = end;
    stalls = it.found.converged ? 0 : stalls + 1;
    /* After a good search, another is likely to find more. */
    if (5 * it.found.converged <= it.window && end - top > it.searched)
      sweep(&it, (nxs_range){top, end}, stalls && stalls % STALLS_TO_JOLT == 0);
  }
  run_round(&it, (nxs_range){0, 0}, NULL);
  return end == 0;
}
