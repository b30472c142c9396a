/* How the library reports failure. Nothing in it aborts, exits or prints. */
#ifndef NXS_STATUS_H
#define NXS_STATUS_H

typedef enum {
  NXS_OK,
  NXS_INVALID,
  NXS_NO_MEMORY,
  NXS_NO_THREAD,
  NXS_CANCELLED,
  /* A tensor no longer has its buffer. */
  NXS_GONE,
} nxs_status;

/* Says what was wrong when a call returns NXS_INVALID. */
typedef struct {
  char text[200];
} nxs_error;

/* Writes a message into `error`, cutting it to fit. */
void nxs_explain(nxs_error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));

#define NXS_FAIL(error, ...) (nxs_explain(error, __VA_ARGS__), NXS_INVALID)

#define NXS_TRY(call)                                                                              \
  do {                                                                                             \
    nxs_status tried = (call);                                                                     \
    if (tried != NXS_OK) return tried;                                                             \
  } while (0)

#endif
