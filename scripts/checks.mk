# Adds to native.mk the programs that need a link of their own. The Makefile calls this.

variant.fuzz = -g1 -fno-omit-frame-pointer -fsanitize=fuzzer-no-link,address,undefined \
               -fsanitize=float-cast-overflow -fno-sanitize-recover=all \
               -fno-sanitize-coverage=trace-cmp

include scripts/native.mk

.PHONY: fuzz faults faulty-nif

FUZZER = $(OUT)/test/c/fuzz/fuzzer
FAULTS = $(OUT)/test/c/faults
EXTRA_OBJECTS = $(FUZZER).o $(FAULTS)/faults.o $(FAULTS)/sweep.o

WRAPPED = malloc calloc posix_memalign open_memstream free mmap munmap pthread_create pthread_join
WRAP = $(WRAPPED:%=-Wl,--wrap=%)

$(FAULTS)/sweep: $(FAULTS)/sweep.o $(FAULTS)/faults.o $(LINK_INPUTS)
	$(LINK) $(WRAP) $(filter %.o,$^) $(LIBS) -o $@

faults: $(FAULTS)/sweep
	$(call run)

# Apple's linker cannot wrap a function.
test: | $(if $(ONLY)$(filter __APPLE__,$(TARGET)),,faults)

faulty-nif: $(NIF_OBJECTS) $(FAULTS)/faults.o $(LINK_INPUTS)
	$(LINK) $(SHARED) $(WRAP) $(filter %.o,$^) $(LIBS) -o "$(TO)"

$(FUZZER): $(FUZZER).o $(LINK_INPUTS)
	$(LINK) -fsanitize=fuzzer $(filter %.o,$^) $(LIBS) -o $@

# The corpus grows from run to run. A finding is written next to it.
fuzz: $(FUZZER)
	mkdir -p $(OUT)/corpus
	$(RUN) $< -max_total_time=$(DURATION) -max_len=8000 -len_control=0 -timeout=60 \
	  -print_funcs=0 -print_final_stats=1 -artifact_prefix=$(OUT)/ $(ARGS) $(OUT)/corpus test/c/fuzz/programs

lint: $(EXTRA_OBJECTS) $(EXTRA_OBJECTS:.o=.tidy)

-include $(EXTRA_OBJECTS:.o=.d)
