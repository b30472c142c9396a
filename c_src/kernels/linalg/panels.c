#include "kernels/linalg/panels.h"

#include <fenv.h>
#include <string.h>

#include "kernels/team.h"

/* A factorisation embeds this as its first member. */
typedef struct panels {
  nxs_block a;
  int64_t width;
  /* Returns whether to go on. */
  bool (*factor)(struct panels *self, nxs_range panel);
  /* Reads the panel's columns, and writes only the others. */
  void (*update)(struct panels *self, nxs_range panel, nxs_range columns);
  nxs_range panel, next;
  int64_t piece;
  bool failed;
} panels;

static int64_t length_of(nxs_range range) {
  return range.end - range.start;
}

/* The first task looks ahead: it factors the next panel while the others update the rest. */
static void update_piece(void *context, int64_t task) {
  panels *f = context;
  int64_t start = f->next.end + (task - 1) * f->piece;
  if (task > 0) {
    f->update(f, f->panel, (nxs_range){start, nxs_min(f->a.columns, start + f->piece)});
  } else if (length_of(f->next)) {
    f->update(f, f->panel, f->next);
    f->failed = !f->factor(f, f->next);
  }
}

static bool factor_panels(nxs_team *team, panels *f) {
  int64_t count = nxs_min(f->a.rows, f->a.columns);
  f->panel = (nxs_range){0, nxs_min(count, f->width)};
  for (f->failed = !f->factor(f, f->panel); !f->failed && length_of(f->panel); f->panel = f->next) {
    f->next = (nxs_range){f->panel.end, nxs_min(count, f->panel.end + f->width)};
    int64_t rest = f->a.columns - f->next.end;
    f->piece = nxs_team_piece(team, rest, 32);
    nxs_team_run(team, 1 + nxs_ceil_div(rest, f->piece), update_piece, f);
  }
  return !f->failed;
}

/* Wider panels make better matmuls, but only one device can work on each. Alone, LAPACK's own
 * blocks do better. */
static int64_t width_for(const nxs_team *team, int64_t side) {
  return !team ? side : side < 768 ? 48 : side < 3072 ? 96 : 192;
}

static nxs_range before(nxs_range range) {
  return (nxs_range){0, range.start};
}

static nxs_range rows_from(nxs_block a, int64_t first) {
  return (nxs_range){first, a.rows};
}

static bool factor_cholesky(panels *f, nxs_range panel) {
  nxs_block corner = nxs_part_of(f->a, panel, panel);
  if (panel.start) nxs_herk(nxs_part_of(f->a, before(panel), panel), corner);
  return nxs_potrf(corner);
}

/* A row of U takes all its updates when its turn comes, so that no piece reads another. */
static void update_cholesky(panels *f, nxs_range panel, nxs_range columns) {
  nxs_block row = nxs_part_of(f->a, panel, columns);
  if (panel.start)
    nxs_block_product(row, NXS_SUBTRACTS, nxs_part_of(f->a, before(panel), panel), true,
                      nxs_part_of(f->a, before(panel), columns));
  nxs_trsm((nxs_triangle){.left = true, .adjoint = true}, nxs_part_of(f->a, panel, panel), row);
}

bool nxs_factor_cholesky(const nxs_problem *problem, nxs_block a) {
  panels f = {a, width_for(problem->team, a.rows), factor_cholesky, .update = update_cholesky};
  return factor_panels(problem->team, &f);
}

typedef struct {
  panels panels;
  int *pivots;
  bool singular;
  atomic_bool strayed;
} lu;

/* Each thread has its own flags. */
enum { OUT_OF_RANGE = FE_OVERFLOW | FE_UNDERFLOW };

static void forget_range(void) {
  if (fetestexcept(OUT_OF_RANGE)) (void)feclearexcept(OUT_OF_RANGE);
}

static void note_range(lu *f) {
  if (fetestexcept(OUT_OF_RANGE)) atomic_store(&f->strayed, true);
}

static bool factor_lu(panels *self, nxs_range panel) {
  lu *f = (lu *)self;
  forget_range();
  f->singular |= !nxs_getrf(nxs_part_of(self->a, rows_from(self->a, panel.start), panel),
                            f->pivots + panel.start);
  note_range(f);
  for (int64_t i = panel.start; i < panel.end; i++)
    f->pivots[i] += (int)panel.start;
  return true;
}

static void update_lu(panels *self, nxs_range panel, nxs_range columns) {
  nxs_block a = self->a, row = nxs_part_of(a, panel, columns);
  nxs_range below = rows_from(a, panel.end);
  forget_range();
  nxs_laswp(nxs_part_of(a, rows_from(a, 0), columns), panel, ((lu *)self)->pivots);
  nxs_trsm((nxs_triangle){.left = true, .lower = true, .unit = true}, nxs_part_of(a, panel, panel),
           row);
  nxs_block_product(nxs_part_of(a, below, columns), NXS_SUBTRACTS, nxs_part_of(a, below, panel),
                    false, row);
  note_range((lu *)self);
}

/* The swaps of later panels reach L last, as updates read it. */
static void swap_earlier(void *context, int64_t task) {
  const lu *f = context;
  nxs_block a = f->panels.a;
  nxs_range panel = {task * f->panels.width, (task + 1) * f->panels.width};
  nxs_laswp(nxs_part_of(a, rows_from(a, 0), panel), rows_from(a, panel.end), f->pivots);
}

nxs_lu_outcome nxs_factor_lu(const nxs_problem *problem, nxs_block a, int *pivots) {
  lu f = {{a, width_for(problem->team, a.rows), factor_lu, .update = update_lu}, .pivots = pivots};
  factor_panels(problem->team, &f.panels);
  nxs_team_run(problem->team, (a.rows - 1) / f.panels.width, swap_earlier, &f);
  return (nxs_lu_outcome){!f.singular, atomic_load(&f.strayed)};
}

/* A panel's reflectors multiply to I - V T V^H. After the scales, the room has each T, and then a
 * short column for each that they are applied to. */
static int64_t reflectors_at_once(int64_t count) {
  return nxs_min(count, count < 1024 ? 32 : 64);
}

int64_t nxs_reflector_room(int64_t count, int64_t columns) {
  return count + reflectors_at_once(count) * (count + nxs_max(count, columns));
}

static char *scales_of(nxs_reflectors q, nxs_range panel) {
  return q.room + panel.start * nxs_width(q.v.type);
}

/* `column` counts those of the room. */
static nxs_block room_at(nxs_reflectors q, nxs_range panel, int64_t column, int64_t columns) {
  int64_t pitch = reflectors_at_once(q.v.columns);
  char *data = q.room + (q.v.columns + column * pitch) * nxs_width(q.v.type);
  return (nxs_block){q.v.type, data, (int)length_of(panel), (int)columns, (int)pitch};
}

void nxs_set_identity(nxs_block c, int64_t offset) {
  int64_t width = nxs_width(c.type);
  for (int64_t j = 0; j < c.columns; j++) {
    memset(c.data + j * c.pitch * width, 0, (size_t)(c.rows * width));
    if (j >= offset && j - offset < c.rows) nxs_set(c.type, c.data, j * c.pitch + j - offset, 1);
  }
}

void nxs_extend_by_identity(nxs_block c, int64_t side) {
  nxs_set_identity(nxs_part_of(c, rows_from(c, side), (nxs_range){0, side}), side);
  nxs_set_identity(nxs_part_of(c, rows_from(c, 0), (nxs_range){side, c.columns}), -side);
}

/* With its ones and zeros written out, a panel takes plain matmuls, which are faster than
 * triangular ones. */
static void join_panel(nxs_reflectors q, nxs_range panel) {
  nxs_block t = room_at(q, panel, panel.start, length_of(panel));
  for (int64_t j = panel.start; j < panel.end; j++)
    nxs_set_identity(nxs_part_of(q.v, (nxs_range){panel.start, j + 1}, (nxs_range){j, j + 1}),
                     panel.start - j);
  nxs_larft(nxs_part_of(q.v, rows_from(q.v, panel.start), panel), scales_of(q, panel), t);
}

static nxs_range panel_at(nxs_reflectors q, int64_t index) {
  int64_t width = reflectors_at_once(q.v.columns);
  return (nxs_range){index * width, nxs_min(q.v.columns, (index + 1) * width)};
}

static int64_t panel_count(nxs_reflectors q) {
  return nxs_ceil_div(q.v.columns, reflectors_at_once(q.v.columns));
}

static void join_task(void *context, int64_t task) {
  const nxs_reflectors *q = context;
  join_panel(*q, panel_at(*q, task));
}

void nxs_join_reflectors(const nxs_problem *problem, nxs_reflectors q) {
  nxs_team_run(problem->team, panel_count(q), join_task, &q);
}

static void reflect(nxs_reflectors q, nxs_range panel, bool adjoint, nxs_block whole,
                    nxs_range columns) {
  nxs_range rows = rows_from(q.v, panel.start);
  nxs_block v = nxs_part_of(q.v, rows, panel), c = nxs_part_of(whole, rows, columns);
  nxs_block along = room_at(q, panel, q.v.columns + columns.start, length_of(columns));
  nxs_block_product(along, NXS_OVERWRITES, v, true, c);
  nxs_trmm((nxs_triangle){.left = true, .adjoint = adjoint},
           room_at(q, panel, panel.start, length_of(panel)), along);
  nxs_block_product(c, NXS_SUBTRACTS, v, false, along);
}

typedef struct {
  panels panels;
  const nxs_problem *problem;
  nxs_reflectors q;
  nxs_matrix_view r;
} qr;

static void save_r(const qr *f, int64_t rows, nxs_range columns) {
  nxs_block a = nxs_part_of(f->panels.a, (nxs_range){0, rows}, columns);
  nxs_matrix_view to = f->r;
  to.data += columns.start * to.column * nxs_width(a.type);
  f->problem->isa->moves->copy[a.type](&to, &(nxs_matrix_view){a.data, 1, a.pitch}, a.rows,
                                       a.columns);
}

/* The panel's own part of the room is free, as no update of it is under way. */
static bool factor_qr(panels *self, nxs_range panel) {
  const qr *f = (qr *)self;
  nxs_block spare = room_at(f->q, panel, f->q.v.columns + panel.start, length_of(panel));
  nxs_geqrf(nxs_part_of(self->a, rows_from(self->a, panel.start), panel), scales_of(f->q, panel),
            (nxs_workspace){spare.data, spare.pitch * spare.columns});
  save_r(f, panel.end, panel);
  join_panel(f->q, panel);
  return true;
}

static void update_qr(panels *self, nxs_range panel, nxs_range columns) {
  reflect(((qr *)self)->q, panel, true, self->a, columns);
}

void nxs_factor_qr(const nxs_problem *problem, nxs_block a, nxs_matrix_view r, char *room) {
  int64_t count = nxs_min(a.rows, a.columns);
  nxs_reflectors q = {nxs_part_of(a, rows_from(a, 0), (nxs_range){0, count}), room};
  qr f = {{a, reflectors_at_once(count), factor_qr, .update = update_qr}, problem, q, r};
  factor_panels(problem->team, &f.panels);
  save_r(&f, count, (nxs_range){count, a.columns});
}

typedef struct {
  nxs_reflectors q;
  nxs_block c;
  bool from_identity;
} application;

/* A panel leaves the identity's columns before its own as they are. */
static void apply_to(void *context, nxs_range columns) {
  const application *job = context;
  if (job->from_identity)
    nxs_set_identity(nxs_part_of(job->c, rows_from(job->c, 0), columns), -columns.start);
  for (int64_t index = panel_count(job->q) - 1; index >= 0; index--) {
    nxs_range panel = panel_at(job->q, index), changed = columns;
    if (job->from_identity) changed.start = nxs_max(columns.start, panel.start);
    if (length_of(changed) > 0) reflect(job->q, panel, false, job->c, changed);
  }
}

void nxs_apply_reflectors(const nxs_problem *problem, nxs_reflectors q, nxs_block c,
                          bool from_identity) {
  nxs_team_split(problem->team, c.columns, 16, apply_to, &(application){q, c, from_identity});
}

void nxs_copy_block(nxs_block to, nxs_block from) {
  int64_t width = nxs_width(to.type);
  for (int64_t j = 0; j < from.columns; j++)
    memcpy(to.data + j * to.pitch * width, from.data + j * from.pitch * width,
           (size_t)(from.rows * width));
}
