# Builds libmodel.a and model_run. CC, CFLAGS, LDFLAGS and AR are honoured.
SOURCES = model.c kernels_0.c kernels_1.c runtime.c pool.c
OBJECTS = $(SOURCES:.c=.o)
# zig builds for the processor at hand unless told otherwise. No other compiler takes this option.
BASELINE != $(CC) -Werror -mcpu=baseline -E -xc /dev/null >/dev/null 2>&1 && echo -mcpu=baseline || :
FLAGS = $(BASELINE) -std=c11 -O2 -ffp-contract=off -fno-math-errno -fPIC
LDLIBS = -lm -pthread
EXE != $(CC) -dM -E -xc /dev/null 2>/dev/null | grep -q _WIN32 && echo .exe || :

all: libmodel.a model_run$(EXE)

libmodel.a: $(OBJECTS)
	rm -f $@
	$(AR) rcs $@ $(OBJECTS)

model_run$(EXE): model_run.o libmodel.a
	$(CC) $(BASELINE) $(CFLAGS) $(LDFLAGS) -o $@ model_run.o libmodel.a $(LDLIBS)

$(OBJECTS) model_run.o: model.h tenfold.h tenfold_platform.h runtime.h arithmetic.h model.weights

.c.o:
	$(CC) $(FLAGS) $(CPPFLAGS) $(CFLAGS) -c -o $@ $<

# Link-time optimization would put off reading model.weights until a link in some other folder.
weights.o: weights.c
	$(CC) $(FLAGS) $(CPPFLAGS) $(CFLAGS) -fno-lto -c -o $@ weights.c

clean:
	rm -f $(OBJECTS) model_run.o libmodel.a model_run$(EXE)

.PHONY: all clean
