#include "base/status.h"

#include <stdarg.h>
#include <stdio.h>

void nxs_explain(nxs_error *error, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(error->text, sizeof error->text, format, arguments);
  va_end(arguments);
}
