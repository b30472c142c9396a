# Builds the C code in one variant: nif, plain, asan, tsan or musl. The Makefile calls this.

BUILD = _build/c
MIX_APP_PATH ?= _build/$(or $(MIX_ENV),dev)/lib/nx_shard
# The plain tests run on the NIF's own objects.
OUT = $(BUILD)/$(VARIANT:nif=plain)
NIF = $(MIX_APP_PATH)/priv/nx_shard.so

# Asked at most once, and only for c_src/nif: the rest builds without a VM.
ERTS_INCLUDE_DIR ?= $(eval ERTS_INCLUDE_DIR := \
  $(shell sh scripts/toolchain.sh erts-include))$(ERTS_INCLUDE_DIR)

# Flags

# An OpenBLAS that was built for glibc is of no use here, so this also tests the way without it.
ifeq ($(VARIANT),musl)
  CC = musl-gcc
  export NX_SHARD_OPENBLAS ?= none
endif

# The compiler's target decides, not this machine, so that cross builds work.
TARGET := $(shell $(CC) $(CFLAGS) -dM -E -x c /dev/null 2>/dev/null)

ifneq ($(filter __APPLE__,$(TARGET)),)
  PLATFORM = -D_DARWIN_C_SOURCE
  SHARED = -dynamiclib -undefined dynamic_lookup
else
  PLATFORM = -D_GNU_SOURCE
  # Our threads and OpenBLAS's may outlive the module, so the code must stay mapped.
  SHARED = -shared -Wl,-z,nodelete
  # Without a RUNPATH of its own the NIF inherits the VM's RPATH, and under conda's Erlang
  # would load conda's OpenBLAS in place of the system's.
  SHARED += -Wl,--enable-new-dtags,-rpath,'$$ORIGIN'
endif

ISAS = baseline $(if $(filter __x86_64__,$(TARGET)),avx2 avx512) \
       $(if $(filter __aarch64__,$(TARGET)),neon)
isa.avx2 = -mavx2 -mfma -mf16c
isa.avx512 = $(isa.avx2) -mavx512f -mavx512dq -mavx512bw -mavx512vl
isa.neon = -DNXS_NEON
# The macros that this CPU must define to run an instruction set's tests.
needs.avx2 = __AVX2__ __FMA__ __F16C__
needs.avx512 = __AVX512F__ __AVX512DQ__ __AVX512BW__ __AVX512VL__

WERROR = yes
STRICT = $(if $(filter nif,$(VARIANT)),,$(if $(WERROR),-Werror))
TESTING = -fno-omit-frame-pointer
variant.nif = -fPIC
variant.plain = -fPIC
variant.musl = $(TESTING)
variant.asan = $(TESTING) -g1 -fsanitize=address,undefined,float-cast-overflow \
               -fno-sanitize-recover=all
variant.tsan = $(TESTING) -g1 -fsanitize=thread
$(if $(variant.$(VARIANT)),,$(error VARIANT must be plain, asan, tsan or musl, got: $(VARIANT)))

LANGUAGE = -std=c11 $(PLATFORM) -Ic_src -Wall -Wextra
# Results depend on these, so they follow the user's CFLAGS.
SEMANTICS = -ffp-contract=off -fno-math-errno -fno-strict-aliasing -fvisibility=hidden -pthread
COMPILE = $(CC) $(LANGUAGE) -O2 $(CPPFLAGS) $(CFLAGS) $(SEMANTICS) $(variant.$(VARIANT))
LINK = $(CC) $(CFLAGS) $(variant.$(VARIANT)) -pthread $(LDFLAGS)
LIBS = -ldl -lm

# Files

SOURCES := $(sort $(shell find c_src -name '*.c'))
TEST_SOURCES := $(wildcard test/c/*_test.c test/c/simd/*_test.c)
PER_ISA = c_src/kernels/simd/%.c test/c/simd/%.c

# $(call objects,SOURCES,ISAS): a file in a simd folder has one object per instruction set.
objects = $(patsubst %.c,$(OUT)/%.o,$(filter-out $(PER_ISA),$1)) \
          $(foreach isa,$2,$(patsubst %.c,$(OUT)/%.$(isa).o,$(filter $(PER_ISA),$1)))
programs = $(basename $(call objects,$1,$2))

CORE_OBJECTS = $(call objects,$(filter-out c_src/nif/%,$(SOURCES)),$(ISAS))
NIF_OBJECTS = $(call objects,$(filter c_src/nif/%,$(SOURCES)))
OBJECTS = $(call objects,$(SOURCES) $(TEST_SOURCES) $(wildcard bench/*.c),$(ISAS))

$(V).SILENT:
.SUFFIXES:
.DELETE_ON_ERROR:
.PHONY: nif nif-inputs test accuracy lint compiler

# Stamps: a stamp's file changes only when its text does, which rebuilds what depends on it.

stamp.compile = $(COMPILE) $(shell $(CC) --version | head -n 1)
stamp.erts = $(ERTS_INCLUDE_DIR)
stamp.link = $(LINK) $(SOURCES)
stamp.blas = $(shell sh scripts/toolchain.sh blas-folders)

quote = '$(subst ','\'',$1)'

$(patsubst %,$(OUT)/%.stamp,compile erts link blas): $(OUT)/%.stamp: compiler
	mkdir -p $(@D)
	text=$(call quote,$(stamp.$*)); \
	  [ "$$text" = "$$(cat $@ 2>/dev/null)" ] || printf '%s\n' "$$text" >$@

compiler:
	sh scripts/toolchain.sh need $(firstword $(CC))

# Compiling and linking

define compile
echo "  CC    $(@:$(BUILD)/%=%)"
mkdir -p $(@D)
$(COMPILE) $(STRICT) $(FILE_FLAGS) $(EFFORT) -MMD -MP -c $< -o $@
endef

# clang-tidy's verdict on a file stands for as long as its object does.
define tidy
echo "  TIDY  $(@:$(OUT)/%.tidy=%)"
clang-tidy --quiet $< -- $(LANGUAGE) $(SEMANTICS) $(FILE_FLAGS) $(ANALYSIS) >$@ 2>&1 || \
  { cat $@; exit 1; }
endef

# The analyzer follows a function's paths until a budget is spent. A simd file gets a third of the
# usual one for each instruction set. So does a test, whose every path the sanitizers see.
$(OUT)/c_src/kernels/simd/%.tidy $(OUT)/test/%.tidy: \
  ANALYSIS += -Xclang -analyzer-config -Xclang max-nodes=75000
# This macro keeps Clang's immintrin.h to the extensions that are enabled.
$(OUT)/%.avx2.tidy $(OUT)/%.avx512.tidy: ANALYSIS += -D__SCE__

COMPILE_INPUTS = $(OUT)/compile.stamp scripts/native.mk

# $(call rules,INFIX,FLAGS)
define rules
$(OUT)/%$1.o $(OUT)/%$1.tidy: FILE_FLAGS = $2
$(OUT)/%$1.o: %.c $(COMPILE_INPUTS)
	$$(compile)
$(OUT)/%$1.tidy: %.c $(OUT)/%$1.o .clang-tidy
	$$(tidy)
endef

$(eval $(call rules,,))
$(foreach isa,$(ISAS),$(eval $(call rules,.$(isa),-O3 -DNXS_ISA=$(isa) $(isa.$(isa)))))

# Optimising the tests' own code takes longer than it saves. So does optimising a sanitizer's checks,
# but for those of the matmuls.
$(OUT)/test/%.o: EFFORT = -O1
ifneq ($(filter asan tsan,$(VARIANT)),)
$(OUT)/c_src/%.o: EFFORT = -O1 -DNXS_ROLLED
$(OUT)/test/%.o: EFFORT = -Og
$(call objects,c_src/kernels/simd/microkernels.c,$(ISAS)): EFFORT =
endif

$(NIF_OBJECTS) $(NIF_OBJECTS:.o=.tidy): FILE_FLAGS = -isystem "$(ERTS_INCLUDE_DIR)"
$(NIF_OBJECTS): $(OUT)/erts.stamp

$(OUT)/c_src/kernels/blas/openblas.o: FILE_FLAGS = -DNXS_OPENBLAS_FOLDERS=$(call quote,$(stamp.blas))
$(OUT)/c_src/kernels/blas/openblas.o: $(OUT)/blas.stamp

LINK_INPUTS = $(CORE_OBJECTS) $(OUT)/link.stamp

nif: $(NIF)

# All but the sources that decides what the NIF is. The macros cover the target and its C library.
nif-inputs: compiler
	printf '%s\n' $(foreach stamp,compile erts link blas,$(call quote,$(stamp.$(stamp))))
	$(COMPILE) -dM -E -include stdlib.h -x c /dev/null | sort
	cat "$(ERTS_INCLUDE_DIR)/erl_nif.h"

$(NIF): $(NIF_OBJECTS) $(LINK_INPUTS)
	echo "  LINK  $@"
	mkdir -p $(@D)
	$(LINK) $(SHARED) $(filter %.o,$^) $(LIBS) -o $@

$(call programs,$(TEST_SOURCES),$(ISAS)): %: %.o $(LINK_INPUTS)
	$(LINK) $(filter %.o,$^) $(LIBS) -o $@

-include $(OBJECTS:.o=.d)

# Checks

ifneq ($(VARIANT),nif)
  THIS_CPU := $(shell $(CC) -march=native -dM -E -x c /dev/null 2>/dev/null)
endif
RUNNABLE = $(foreach isa,$(ISAS),$(if $(filter-out $(THIS_CPU),$(needs.$(isa))),,$(isa)))
named = $(filter $(1:%=\%/%_test.c),$(TEST_SOURCES))
# These compute on one thread, so TSan has nothing to find in them.
skipped.tsan = arrays fft jit jit_complex jit_lookup jit_strides lanes math sort
CHOSEN = $(if $(ONLY),$(call named,$(ONLY)), \
           $(filter-out $(call named,$(skipped.$(VARIANT))),$(TEST_SOURCES)))

# Kernels that this CPU cannot run only have to link, once the plain build has checked them.
ifneq ($(filter asan tsan musl,$(VARIANT)),)
$(call objects,$(filter $(PER_ISA),$(SOURCES)),$(filter-out $(RUNNABLE),$(ISAS))): \
  EFFORT = -Og -DNXS_ROLLED -fno-sanitize=all -w
endif

# Older sanitizer runtimes crash at start under the address randomisation of newer kernels.
RUN = $(if $(filter-out plain musl,$(VARIANT)),$(shell setarch -R true 2>/dev/null && echo setarch -R))
export ASAN_OPTIONS ?= allocator_may_return_null=1
export TSAN_OPTIONS ?= allocator_may_return_null=1:halt_on_error=1
export UBSAN_OPTIONS ?= print_stacktrace=1

# $(call run,ARGUMENTS): runs every prerequisite, two at a time, and fails if any did.
run = printf '%s\n' $^ | xargs -n 1 -P 2 sh -c \
        'said=$$($(RUN) $(EMULATOR) $$0 $1 2>&1); status=$$?; \
         printf "  RUN   %s\n%s\n" "$${0\#$(BUILD)/}" "$$said"; [ $$status = 0 ]'

test: $(call programs,$(CHOSEN),$(RUNNABLE))
	$(if $^,,$(error No C test matches ONLY="$(ONLY)"))
	$(call run)

accuracy: $(call programs,test/c/simd/math_test.c test/c/arrays_test.c,$(RUNNABLE))
	$(call run,--exhaustive)

lint: $(OBJECTS) $(OBJECTS:.o=.tidy)
