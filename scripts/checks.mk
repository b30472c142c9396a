# Adds to native.mk the programs that need a link of their own. The Makefile calls this.

variant.fuzz = -g1 -fno-omit-frame-pointer -fsanitize=fuzzer-no-link,address,undefined \
               -fsanitize=float-cast-overflow -fno-sanitize-recover=all \
               -fno-sanitize-coverage=trace-cmp

include scripts/native.mk

.PHONY: fuzz

FUZZER = $(OUT)/test/c/fuzz/fuzzer
EXTRA_OBJECTS = $(FUZZER).o

$(FUZZER): $(FUZZER).o $(LINK_INPUTS)
	$(LINK) -fsanitize=fuzzer $(filter %.o,$^) $(LIBS) -o $@

# The corpus grows from run to run. A finding is written next to it.
fuzz: $(FUZZER)
	mkdir -p $(OUT)/corpus
	$(RUN) $< -max_total_time=$(DURATION) -max_len=8000 -len_control=0 -timeout=60 \
	  -print_final_stats=1 -artifact_prefix=$(OUT)/ $(ARGS) $(OUT)/corpus test/c/fuzz/programs

lint: $(EXTRA_OBJECTS) $(EXTRA_OBJECTS:.o=.tidy)

-include $(EXTRA_OBJECTS:.o=.d)
