"""A tiny C library with handles, and a back end that gives it relu and the sum with a constant."""

import ctypes

from tests.backend.folders import call

HEADER = """
typedef struct tiny_plan tiny_plan;
extern _Atomic int tiny_devices, tiny_plans, tiny_plans_made;
void *tiny_open(void);
void tiny_close(void *device);
int tiny_create(void *device, long count, tiny_plan **plan);
void tiny_destroy(tiny_plan *plan);
int tiny_run(tiny_plan *plan, const float *x, float *y, const float *steps, int count);
"""

LIBRARY = """
#include <stdlib.h>
#include "tiny.h"

_Atomic int tiny_devices, tiny_plans, tiny_plans_made;
struct tiny_plan { long count; _Atomic int is_busy; };

void *tiny_open(void) { return tiny_devices++, malloc(1); }
void tiny_close(void *device) { tiny_devices--, free(device); }

/* It fails for 13 elements, and leaves the plan to be destroyed. */
int tiny_create(void *device, long count, tiny_plan **plan) {
    *plan = calloc(1, sizeof **plan);
    (*plan)->count = count;
    tiny_plans++, tiny_plans_made++;
    return !device || count < 1 ? 1 : count == 13 ? 2 : 0;
}

void tiny_destroy(tiny_plan *plan) { tiny_plans--, free(plan); }

/* A step of 0 is a relu, and any other is added. It fails for a NaN, and if two threads share it. */
int tiny_run(tiny_plan *plan, const float *x, float *y, const float *steps, int count) {
    int status = plan->is_busy++ ? 3 : 0;
    for (long i = 0; i < plan->count; i++) {
        if ((y[i] = x[i]) != x[i]) status = 4;
        for (int k = 0; k < count; k++) y[i] = steps[k] ? y[i] + steps[k] : y[i] < 0 ? 0 : y[i];
    }
    plan->is_busy--;
    return status;
}
"""

PLUGIN = '''
import numpy as np
from tenfold.extend import Backend, nn, splat

class Tiny(Backend):
    name = "tiny"
    source = "#include <stdlib.h>\\n#include <string.h>\\n#include <tiny.h>"
    setup = "call->library = tiny_open();"
    teardown = "tiny_close(call->library);"
    compile_flags = ["-IFOLDER"]
    link_flags = ["-LFOLDER", "-ltiny", "-Wl,-rpath,FOLDER"]

    def takes(self, op, facts):
        is_step = isinstance(op, nn.Add) and nn.recipe_of(op.rhs) and splat(op.rhs)
        return [op] if is_step or isinstance(op, nn.Relu) else None

    def emit(self, b):
        count = len(b.outputs)
        b.setup(f"tiny_plan **plans = call->state = calloc({count}, sizeof *plans); int status;")
        b.run("tiny_plan **plans = call->state; int status = 0;")
        b.teardown("tiny_plan **plans = call->state;")
        for i, y in enumerate(b.outputs):
            x, steps, size = y, [], b.size(y.type.size)
            while x not in b.inputs:
                steps.insert(0, splat(x.owner.rhs) if isinstance(x.owner, nn.Add) else 0)
                x = x.owner.tensors[0]
            tensors = f"{b.pointer(x)}, {b.pointer(y)}, {b.constant(np.float32(steps))}"
            b.setup(f"if ({size} && (status = tiny_create(call->library, {size}, &plans[{i}]))) return status;")
            b.run(f"""
                if (plans[{i}]) status = tiny_run(plans[{i}], {tensors}, {len(steps)});
                if (status) return strcpy(call->message, "100% not a number"), status;
            """)
            b.teardown(f"if (plans[{i}]) tiny_destroy(plans[{i}]);")
        b.teardown("free(plans);")
'''


class Tiny:
    def __init__(self, folder):
        self.folder, self.plugin = folder, folder / "tiny_backend.py"
        (folder / "tiny.h").write_text(HEADER)
        (folder / "tiny.c").write_text(LIBRARY)
        call("cc", "-shared", "-fPIC", "tiny.c", "-o", "libtiny.so", cwd=folder)
        self.plugin.write_text(PLUGIN.replace("FOLDER", str(folder)))
        self._library = ctypes.CDLL(str(folder / "libtiny.so"))

    def count(self, name):
        return ctypes.c_int.in_dll(self._library, f"tiny_{name}").value

    def edited(self, folder, old, new):
        text = self.plugin.read_text()
        assert old in text
        (folder / "edited.py").write_text(text.replace(old, new))
        return folder / "edited.py"
