/* libFuzzer's entry points, for the parser, the verifier, the passes and the executor. */
#include "../exercise.h"
#include "../generator.h"
#include "../mutator.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  nxs_blas_prepare_thread();
  random_state = size;
  verdict v = exercise((const char *)data, size);
  if (!v.fault) return 0;
  fprintf(stderr, "FAULT: %s\n", v.fault);
  abort();
}

static const char *some_line(const char *text, int length, int *size) {
  int start = below(length);
  while (start > 0 && text[start - 1] != '\n')
    start--;
  *size = (int)strcspn(text + start, "\n");
  return text + start;
}

/* Statements define no value, so one can go anywhere without upsetting the numbering. */
static void insert_statement(const char *text, int length) {
  int size, copied_size, values = 0;
  const char *at = some_line(text, length, &size), *copied = some_line(text, length, &copied_size);
  for (const char *c = text; c < at; c++)
    values += *c == '=';
  program("%.*s", (int)(at - text), text);
  int a = below(values), b = below(values);
  switch (below(7)) {
  case 0: append("assign %%%d %%%d\n", a, b); break;
  case 1: append("call 0 %d %%%d %%%d\n", below(3), a, b); break;
  case 2: append("break_unless %%%d\n", a); break;
  case 3: append("if %%%d\n%.*s\nend", a, size, at), at += size; break;
  case 4: append("loop\n%.*s\nbreak_unless %%%d\nend", size, at, a), at += size; break;
  case 5: at += size + (at[size] != 0); break;
  default: append("%.*s\n", copied_size, copied); break;
  }
  append("%s", at);
}

/* Changing bytes alone would seldom get past the verifier. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed) {
  static char text[sizeof source / 16];
  random_state = seed;
  if (size >= sizeof text || one_in(5)) return LLVMFuzzerMutate(data, size, most);
  int length = snprintf(text, sizeof text, "%.*s", (int)size, (const char *)data);
  if (length == 0 || one_in(200)) {
    random_program(random_bits(), one_in(20));
  } else {
    (one_in(4) ? insert_statement : mutate)(text, length);
  }
  size = source_length < most ? source_length : most;
  memcpy(data, source, size);
  return size;
}
