"""The CPU's printer: ops on vectors, and parallel loops as tasks of the thread pool."""

from __future__ import annotations

from xdsl.ir import Operation

from tenfold.backend.kernels import FunctionPrinter, KernelPrinter, MachinePrinter
from tenfold.backend.writer import Writer
from tenfold.cpu.printer.accesses import VectorAccesses
from tenfold.cpu.printer.arithmetic import VectorArithmetic
from tenfold.cpu.printer.integer import integer_expression
from tenfold.cpu.targets.target import Target, as_cpu, require_compiler
from tenfold.dialects import loop
from tenfold.errors import ModelError


class CpuPrinter(KernelPrinter):
    def own_printer(self, writer: Writer) -> MachinePrinter:
        return _VectorPrinter(writer, as_cpu(self.target))

    def preamble(self) -> str:
        """Only kernels have the attribute TF_TARGET, so the test of the processor runs anywhere."""
        target = as_cpu(self.target)
        # Older compilers lack some of the vector extensions.
        compilers = require_compiler(target.name, gcc=9, clang=10) * (target.lanes > 1)
        default = "#ifndef TF_TARGET\n#define TF_TARGET\n#endif"
        return f"{compilers}{target.preamble.strip()}\n{default}".lstrip()

    def support_test(self) -> str:
        return as_cpu(self.target).cpu_test


class _VectorPrinter:
    def __init__(self, writer: Writer, target: Target) -> None:
        self.arithmetic = VectorArithmetic(writer, target)
        self.accesses = VectorAccesses(writer, self.arithmetic, target)
        # clang may not unroll vector loops, which already fill the registers.
        self._prefix = "TF_ROLLED " if target.lanes > 1 else ""

    def loop_head(self, op: loop.For, start: str, condition: str, step: str) -> str:
        """The outermost loop of a task is where a long kernel can be cancelled."""
        is_outermost = isinstance(op.parent_op(), loop.Parallel) and op.next_op is None
        return f"{self._prefix}for ({start}; {condition}{' && tf_goes_on(run)' * is_outermost}; {step})"

    def op(self, function: FunctionPrinter, op: Operation) -> None:
        values, arithmetic = function.values, self.arithmetic
        match op:
            case loop.IntegerOp():
                args = [values[arg] for arg in op.operands]
                text = integer_expression(op, args, function.writer, arithmetic.instructions)
                values[op.results[0]] = arithmetic.define(op.element, text)
            case loop.Splat():
                values[op.results[0]] = arithmetic.splat(values[op.value], op.element.lanes)
            case loop.Shuffle():
                picked = arithmetic.shuffle(values[op.first], values[op.second], op.picks)
                values[op.results[0]] = picked
            case loop.Fold():
                values[op.results[0]] = arithmetic.fold(op.kind, values[op.value])
            case loop.Prefetch():
                self.accesses.prefetch(function.pointers[op.buffer], function.dim(op.index))
            case loop.Parallel():
                _parallel(function, op)
            case _:
                raise ModelError(f"{op.name} cannot become C", notes=["run the pass lower"])


def _parallel(function: FunctionPrinter, op: loop.Parallel) -> None:
    """Prints the body as a function with restrict parameters, and a task of the pool that calls it."""
    name = f"{function.name}__{len(function.helpers)}"
    body = FunctionPrinter(function.kernels, Writer(function.writer), name)
    body.pointers, body.substitutes = function.pointers, dict(function.substitutes)
    own = [f"int64_t {body.declare(symbol)}" for symbol in (op.counter, op.worker)]
    body.region(op.body)
    function.takes_run = True
    function.checks |= body.checks
    inner = body.writer
    function.writer.written |= inner.written
    captures = {"run": "tf_run *"}
    captures |= {b: inner.pointer_type(b, ctype) for b, ctype in inner.captured_buffers.items()}
    captures |= dict.fromkeys(sorted(inner.captured_sizes), "int64_t ")
    fields = [ctype + field for field, ctype in captures.items()]
    parameters = [fields[0], *(field.replace("*", "*restrict ") for field in fields[1:]), *own]
    arguments = ", ".join(f"c->{field}" for field in captures)
    function.helpers.append(
        body.writer.function(f"static TF_TARGET void {name}({', '.join(parameters)})")
        + f"\nstruct {name} {{ {'; '.join(fields)}; }};"
        + f"\nstatic TF_TARGET void {name}_task(void *context, int64_t index, int worker) {{"
        + f"\n    const struct {name} *c = context;"
        + f"\n    {name}({arguments}, index, worker);\n}}"
    )
    context = f"&(struct {name}){{{', '.join(captures)}}}"
    function.writer.line(f"tf_parallel(run, {name}_task, {context}, {function.index(op.count)});")
