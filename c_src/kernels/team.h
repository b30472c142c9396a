/* Lets all the devices work on one problem within a step. The first to arrive leads: it runs the
 * kernel, which hands out tasks as it goes, and the others take those until it is done. The leader
 * waits only for tasks that are under way, so a device that is busy elsewhere holds nothing up. */
#ifndef NXS_TEAM_H
#define NXS_TEAM_H

#include <stdatomic.h>

#include "base/mesh.h"
#include "kernels/preemption.h"

typedef void nxs_task_fn(void *context, int64_t task);

/* It lies in shared memory, and starts as zeros but for its size. */
typedef struct nxs_team {
  int size;
  atomic_bool has_leader, dismissed;
  /* These count the tasks of all rounds. */
  _Atomic int64_t offered, taken, finished;
  int64_t first_of_round;
  nxs_task_fn *run;
  void *context;
} nxs_team;

/* Returns true at once to the leader, which must dismiss the team in the end. It returns false to
 * the others after that, or when they are stopped. */
bool nxs_team_join(nxs_team *team, nxs_preemption *preemption);
void nxs_team_dismiss(nxs_team *team);

/* The rest are the leader's. With a NULL team it works alone. */

/* Returns when all the tasks are done. They start in order. */
void nxs_team_run(nxs_team *team, int64_t tasks, nxs_task_fn *run, void *context);

/* The length of the pieces to cut a range into: a multiple of `grain`, and a few for each device.
 */
int64_t nxs_team_piece(const nxs_team *team, int64_t length, int64_t grain);

/* Runs such pieces of the range from 0 as tasks, the last first. */
void nxs_team_split(nxs_team *team, int64_t length, int64_t grain,
                    void (*run)(void *context, nxs_range piece), void *context);

#endif
