#include "kernels/team.h"

#include <sched.h>
#include <unistd.h>

#include "base/clock.h"

/* A longer wait means that the leader is in a part that cannot be shared. */
enum { SPIN_NS = 300000, NAP_US = 50, PIECES_EACH = 2 };

/* The round cannot end, and so change the team's other fields, before a task that was taken. */
static bool do_task(nxs_team *team) {
  int64_t task = atomic_load(&team->taken);
  do {
    if (task >= atomic_load(&team->offered)) return false;
  } while (!atomic_compare_exchange_weak(&team->taken, &task, task + 1));
  team->run(team->context, task - team->first_of_round);
  atomic_fetch_add(&team->finished, 1);
  return true;
}

bool nxs_team_join(nxs_team *team, nxs_preemption *preemption) {
  if (!atomic_exchange(&team->has_leader, true)) return true;
  for (uint64_t busy_at = nxs_now_ns();
       !atomic_load(&team->dismissed) && nxs_may_continue(preemption, NXS_PREEMPTION_INTERVAL);) {
    if (do_task(team)) {
      busy_at = nxs_now_ns();
    } else if (nxs_now_ns() - busy_at < SPIN_NS) {
      sched_yield();
    } else {
      usleep(NAP_US);
    }
  }
  return false;
}

void nxs_team_dismiss(nxs_team *team) {
  atomic_store(&team->dismissed, true);
}

void nxs_team_run(nxs_team *team, int64_t tasks, nxs_task_fn *run, void *context) {
  if (!team || tasks <= 1) {
    for (int64_t task = 0; task < tasks; task++)
      run(context, task);
    return;
  }
  team->run = run;
  team->context = context;
  team->first_of_round = atomic_load(&team->offered);
  atomic_fetch_add(&team->offered, tasks);
  while (atomic_load(&team->finished) < team->first_of_round + tasks)
    if (!do_task(team)) sched_yield();
}

int64_t nxs_team_piece(const nxs_team *team, int64_t length, int64_t grain) {
  return nxs_round_up(nxs_ceil_div(nxs_max(1, length), team ? PIECES_EACH * team->size : 1), grain);
}

typedef struct {
  int64_t length, piece;
  void (*run)(void *context, nxs_range piece);
  void *context;
} split;

static void run_piece(void *context, int64_t task) {
  const split *s = context;
  int64_t start = (nxs_ceil_div(s->length, s->piece) - 1 - task) * s->piece;
  s->run(s->context, (nxs_range){start, nxs_min(s->length, start + s->piece)});
}

void nxs_team_split(nxs_team *team, int64_t length, int64_t grain,
                    void (*run)(void *context, nxs_range piece), void *context) {
  split s = {length, nxs_team_piece(team, length, grain), run, context};
  nxs_team_run(team, nxs_ceil_div(length, s.piece), run_piece, &s);
}
