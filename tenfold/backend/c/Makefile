# Builds lib${name}.a and model_run. CC, CFLAGS, LDFLAGS and AR are honoured.
SOURCES = ${sources}
OBJECTS = $(SOURCES:.c=.o)
# zig builds for the processor at hand unless told otherwise. No other compiler takes this option.
BASELINE != $(CC) -Werror -mcpu=baseline -E -xc /dev/null >/dev/null 2>&1 && echo -mcpu=baseline || :
FLAGS = $(BASELINE) -std=c11 -O2 -ffp-contract=off -fno-math-errno -fPIC${flags}
LDLIBS =${libraries} -lm -pthread
EXE != $(CC) -dM -E -xc /dev/null 2>/dev/null | grep -q _WIN32 && echo .exe || :

all: lib${name}.a model_run$(EXE)

lib${name}.a: $(OBJECTS)
	rm -f $@
	$(AR) rcs $@ $(OBJECTS)

model_run$(EXE): model_run.o lib${name}.a
	$(CC) $(BASELINE) $(CFLAGS) $(LDFLAGS) -o $@ model_run.o lib${name}.a $(LDLIBS)

$(OBJECTS) model_run.o: model.h tenfold.h tenfold_platform.h runtime.h arithmetic.h model.weights
runtime.o: tenfold_checksum.h

.c.o:
	$(CC) $(FLAGS) $(CPPFLAGS) $(CFLAGS) -c -o $@ $<

# Link-time optimization would put off reading model.weights until a link in some other folder.
weights.o: weights.c
	$(CC) $(FLAGS) $(CPPFLAGS) $(CFLAGS) -fno-lto -c -o $@ weights.c

clean:
	rm -f $(OBJECTS) model_run.o lib${name}.a model_run$(EXE)

.PHONY: all clean${makerules}
