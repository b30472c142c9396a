/* The C tests' harness. Each test file is a program: RUN its tests, then return finish(). */
#ifndef NXS_TEST_CHECK_H
#define NXS_TEST_CHECK_H

#include <stdbool.h>
#include <stdio.h>

static int tests_passed;
static int tests_failed;
static int checks_failed;

static inline bool check(bool holds, const char *claim, const char *file, int line) {
  if (!holds && checks_failed++ < 10) printf("%s:%d: not true: %s\n", file, line, claim);
  return holds;
}

static inline void run_test(void (*test)(void), const char *name) {
  checks_failed = 0;
  test();
  if (checks_failed) printf("FAILED %s\n", name);
  /* A sanitizer's report ends the program without flushing. */
  (void)fflush(stdout);
  *(checks_failed ? &tests_failed : &tests_passed) += 1;
}

static inline int finish(void) {
  printf("%d passed, %d failed\n", tests_passed, tests_failed);
  return tests_failed != 0;
}

/* Evaluates to whether the claim holds, so that a test can stop early. */
#define CHECK(claim) check((claim), #claim, __FILE__, __LINE__)
#define RUN(test) run_test(test, #test)

#endif
