"""Prints the ops that any function of the loop dialect may hold, and kernels."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import compress
from typing import Protocol

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, Region, SSAValue

from tenfold.backend import spelling
from tenfold.backend.accesses import AccessPrinter, Pointer, Root
from tenfold.backend.arithmetic import ArithmeticPrinter, CValue
from tenfold.backend.externs import ExternPrinter
from tenfold.backend.packing import Layout
from tenfold.backend.writer import Writer, size_of
from tenfold.dialects import loop
from tenfold.dialects.loop.calls import Callers
from tenfold.dialects.loop.verifier import entry_of, kernels_of, parameters_of
from tenfold.dialects.nn.function import yielded
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim
from tenfold.shapes.facts import Condition
from tenfold.targets import get_target


@dataclass
class PrintedKernel:
    """A kernel in C."""

    name: str
    text: str
    prototype: str
    prelude: dict[str, str]
    writes: list[bool]
    """Whether it stores to each of its buffers."""
    takes_run: bool
    """Whether it needs the state of the call, for its threads or its checks."""
    checks: bool


class MachinePrinter(Protocol):
    """Prints what differs between kinds of machine. One is made for each function."""

    @property
    def arithmetic(self) -> ArithmeticPrinter: ...

    @property
    def accesses(self) -> AccessPrinter: ...

    def loop_head(self, op: loop.For, start: str, condition: str, step: str) -> str:
        """The `for` of a kernel's loop, from its three parts."""
        ...

    def op(self, function: FunctionPrinter, op: Operation) -> None:
        """Prints an op that `FunctionPrinter` does not know."""


class KernelPrinter(ABC):
    """Prints each kernel of a module when it is first called. Each kind of machine subclasses it."""

    def __init__(self, module: ModuleOp, earlier: KernelPrinter | None = None) -> None:
        """`earlier` has printed the same model for another target, into the same library."""
        self.ops, self.target = kernels_of(module), get_target(entry_of(module).target)
        self.layout: Layout = earlier.layout if earlier else Layout()
        self.externs = ExternPrinter(Callers(module), self.layout)
        self.printed: dict[str, PrintedKernel] = {}
        self._names: spelling.Names = earlier._names if earlier else spelling.Names()

    @abstractmethod
    def own_printer(self, writer: Writer) -> MachinePrinter: ...

    @abstractmethod
    def preamble(self) -> str:
        """The C that precedes the kernels in each file."""

    @abstractmethod
    def support_test(self) -> str:
        """A C expression that is true on a machine that can run the kernels."""

    def files(self) -> dict[str, str]:
        """What the machine adds to a folder, once the entry is printed."""
        return {}

    def device_code(self) -> str | None:
        """The C name of the table that describes the device's code, if the machine has a device."""
        return None

    def listing(self) -> str:
        """The code in the device's own language, as one text."""
        return ""

    def function_printer(self, name: str) -> FunctionPrinter:
        """That of one kernel. A machine whose kernels are no plain C functions has its own."""
        return FunctionPrinter(self, Writer(), name)

    def __getitem__(self, symbol: str) -> PrintedKernel:
        if symbol not in self.printed:
            name = self._names.fresh(f"k_{symbol}")
            self.printed[symbol] = self.function_printer(f"tf_{name}").kernel(self.ops[symbol])
        return self.printed[symbol]


class FunctionPrinter:
    """Prints the ops of one C function: a kernel, a task of a parallel loop, or the entry."""

    def __init__(self, kernels: KernelPrinter, writer: Writer, name: str) -> None:
        self.kernels, self.writer, self.name = kernels, writer, name
        self.own = kernels.own_printer(writer)
        self.arithmetic, self.accesses = self.own.arithmetic, self.own.accesses
        self.values: dict[SSAValue, CValue] = {}
        self.pointers: dict[SSAValue, Pointer] = {}
        self.substitutes: dict[str, Dim] = {}
        """Replacements for symbols: the values of unrolled counters, and new names for redefined ones."""
        self.takes_run = self.checks = False
        self.helpers: list[str] = []
        """The functions that only this one calls, such as the tasks of its parallel loops."""

    def kernel(self, op: loop.Kernel) -> PrintedKernel:
        roots = [
            self.root(arg, arg.type.data, arg.name_hint or "buffer") for arg in parameters_of(op)
        ]
        sizes = [f"int64_t {self.declare(size)}" for size in op.sizes]
        self.region(op.body)
        pointer_type, written = self.writer.pointer_type, self.writer.written
        parameters = [f"{pointer_type(r.name, r.ctype)}restrict {r.name}" for r in roots] + sizes
        listed = ", ".join(["tf_run *run"] * self.takes_run + parameters) or "void"
        head = f"TF_INTERNAL TF_TARGET void {self.name}({listed})"
        comment = [spelling.comment(text) for text in (op.comment, op.schedule) if text]
        text = "\n".join([*comment, *self.helpers, self.writer.function(head)])
        prototype = f"#define {self.name} TF_NAME({self.name[3:]})\n{head};"
        self.writer.prelude[self.name] = prototype
        writes = [root.name in written for root in roots]
        prelude = self.writer.prelude
        return PrintedKernel(
            self.name, text, prototype, prelude, writes, self.takes_run, self.checks
        )

    # Names

    def root(self, buffer: SSAValue, element: loop.Element, hint: str, ctype: str = "") -> Root:
        root = Root(self.writer.names.fresh(hint), ctype or self.writer.type(element), self.writer)
        self.pointers[buffer] = Pointer(root, element)
        return root

    def declare(self, symbol: Dim) -> str:
        name = alias = str(symbol.name)
        self.substitutes.pop(name, None)
        if self.writer.knows(name):
            alias = f"{name}\0{self.writer.names.numbered('alias')}"
            self.substitutes[name] = dims.symbol(alias, *symbol.atoms[0].args)
        return self.writer.declare(alias, name)

    def dim(self, size: Dim) -> Dim:
        return size.substitute(self.substitutes)

    def index(self, size: Dim) -> str:
        return self.writer.index(self.dim(size))

    def condition(self, condition: Condition) -> Condition:
        return Condition(self.dim(condition.lhs), condition.relation, self.dim(condition.rhs))

    # Ops

    def region(self, region: Region) -> None:
        outside = dict(self.substitutes)
        for op in region.block.ops:
            self.op(op)
        self.substitutes = outside

    def op(self, op: Operation) -> None:
        values, pointers = self.values, self.pointers
        match op:
            case loop.Load():
                values[op.results[0]] = self.accesses.load(*self._access(op), op.element)
            case loop.Store():
                self.accesses.store(values[op.value], *self._access(op))
            case loop.Arithmetic():
                kind, args = op.name.removeprefix("loop."), [values[arg] for arg in op.args]
                values[op.results[0]] = self.arithmetic.apply(kind, args, op.element)
            case loop.Constant():
                values[op.results[0]] = self.arithmetic.constant(op.value.array, op.element.lanes)
            case loop.Size():
                values[op.results[0]] = self.arithmetic.define(op.element, self.index(op.value))
            case loop.View():
                pointers[op.results[0]] = pointers[op.buffer].view(self.dim(op.offset), op.element)
            case loop.Local():
                self._local(op)
            case loop.For():
                self._for(op)
            case loop.If():
                self._if(op)
            case loop.Let():
                self.let(op.symbol, self.dim(op.value))
            case loop.Bind():
                self.writer.line(
                    f"const int64_t {self.declare(op.symbol)} = tf_index({values[op.value]});"
                )
            case loop.Check():
                self.takes_run = self.checks = True
                holds = self.arithmetic.all_of(values[op.condition])
                self.writer.line(f"if (!{holds}) tf_fault(run, {spelling.string(op.reason)});")
            case loop.Call():
                self.writer.line(self.call(op))
            case loop.Extern():
                self._extern(op)
            case _:
                self.own.op(self, op)

    def _access(self, op: loop.Load | loop.Store) -> tuple[Pointer, Dim, Dim, Dim | None]:
        count = None if op.count is None else self.dim(op.count)
        return self.pointers[op.buffer], self.dim(op.index), self.dim(op.stride), count

    def _local(self, op: loop.Local) -> None:
        root = self.root(op.results[0], op.element, op.results[0].name_hint or "local")
        # Alignment costs a frame pointer, so an array that ends up in registers asks for none.
        is_large = op.element.lanes == 1 and op.size * size_of(op.element) >= 64
        aligned = "_Alignas(64) " if is_large else ""
        self.writer.line(f"{aligned}{root.ctype} {root.name}[{max(op.size, 1)}];")

    def let(self, symbol: Dim, value: Dim) -> None:
        if value.constant is not None:
            self.substitutes[str(symbol.name)] = value
        else:
            expression = self.symbol_value(value)
            self.writer.line(f"const int64_t {self.declare(symbol)} = {expression};")

    def symbol_value(self, value: Dim) -> str:
        return self.writer.index(value)

    def _for(self, op: loop.For) -> None:
        start, stop, outside = self.dim(op.start), self.dim(op.stop), dict(self.substitutes)
        if op.unroll:
            for value in range(int(start), int(stop), op.step):
                self.substitutes[str(op.counter.name)] = dims.dim(value)
                self.region(op.body)
        else:
            first, end = self.writer.index(start), self.writer.index(stop)
            with self.writer.block() as head:
                i = self.declare(op.counter)
                step = f"{i}++" if op.step == 1 else f"{i} += {op.step}"
                head.append(self.loop_head(op, f"int64_t {i} = {first}", f"{i} < {end}", step))
                self.region(op.body)
        self.substitutes = outside

    def loop_head(self, op: loop.For, start: str, condition: str, step: str) -> str:
        return self.own.loop_head(op, start, condition, step)

    def _if(self, op: loop.If) -> None:
        conditions = [self.condition(condition) for condition in op.conditions]
        if any(not c.names and not c.holds({}) for c in conditions):
            return self.region(op.otherwise)
        if not (tests := [self.writer.condition(c) for c in conditions if c.names]):
            return self.region(op.then)
        with self.writer.block() as head:
            head.append(f"if ({' && '.join(tests)})")
            self.region(op.then)
            if op.otherwise.block.ops:
                self.writer.otherwise()
                self.region(op.otherwise)

    def call(self, op: loop.Call) -> str:
        callee = self.kernels[op.callee]
        self.takes_run |= callee.takes_run
        self.checks |= callee.checks
        pointers = [self.pointers[buffer] for buffer in op.buffers]
        self.writer.written.update(p.root.name for p in compress(pointers, callee.writes))
        args = list(map(self.accesses.address, pointers))
        args += map(self.index, op.sizes)
        self.writer.prelude[callee.name] = callee.prototype
        return f"{callee.name}({', '.join(['run'] * callee.takes_run + args)});"

    def _extern(self, op: loop.Extern) -> None:
        self.takes_run = True
        self.writer.written.update(self.pointers[buffer].root.name for buffer in op.outputs)
        table, sizes = self.kernels.externs.define(op, self.name)
        numbers = ", ".join(map(self.index, sizes)) or "0"
        pointers = (self.pointers[buffer] for buffer in (*op.inputs, *op.outputs))
        tensors = ", ".join(f"(void *){self.accesses.address(pointer)}" for pointer in pointers)
        lines = [f"extern const tf_extern {table};"]
        counts = [x.type.size for x in yielded(op.body)]
        if not any(count.constant for count in counts):
            lines.append(f"if ({' && '.join(f'{self.index(n)} == 0' for n in counts)}) return;")
        listed = f"(const int64_t[]){{{numbers}}}, (void *const[]){{{tensors}}}"
        for line in *lines, f"tf_call_extern(run, &{table}, {listed});":
            self.writer.line(line)
