/* Damages a program a word at a time. The mutant is left in `source`. */
#ifndef NXS_TEST_MUTATOR_H
#define NXS_TEST_MUTATOR_H

#include "programs.h"

static inline bool is_in_word(char c) {
  return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || c == '_';
}

static inline void append_replacement(char first) {
  static const char *const numbers[] = {"-1", "32", "65536", "2147483648", "17592186044416"};
  if (first > '9') {
    append("%s", one_in(3)   ? nxs_types[below(NXS_TYPE_COUNT)].name
                 : one_in(2) ? nxs_functions[below(NXS_FUNCTION_COUNT)].name
                             : "end");
  } else if (one_in(4)) {
    append("%s", numbers[below(COUNT(numbers))]);
  } else {
    append("%d", below(one_in(2) ? 3 : 20));
  }
}

/* Changing every occurrence of a word keeps more mutants valid than changing one. */
static inline void mutate(const char *text, int length) {
  int start = below(length), size = 0;
  if (!is_in_word(text[start])) {
    program("%.*s%.*s%s", start, text, below(2), &" \n/%-[]:\xFF"[below(9)],
            one_in(8) ? "" : text + start + below(2));
    return;
  }
  while (start > 0 && is_in_word(text[start - 1]))
    start--;
  while (is_in_word(text[start + size]))
    size++;

  bool everywhere = one_in(2);
  uint64_t choice = random_bits();
  program("%s", "");
  for (int at = 0; at < length; at++) {
    bool same = everywhere && at > 0 && !is_in_word(text[at - 1]) && text[at - 1] != '%' &&
                strncmp(text + at, text + start, (size_t)size) == 0 && !is_in_word(text[at + size]);
    if (at == start || same) {
      random_state = choice;
      append_replacement(text[start]);
      at += size - 1;
    } else {
      source[source_length++] = text[at];
    }
  }
  source[source_length] = 0;
}

#endif
