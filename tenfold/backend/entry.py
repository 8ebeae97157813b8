"""Prints the entry function, and the tables that describe the model.

The same code answers a query and runs. While `run->dry` is set it skips every call and only works
out sizes, until it would have to read data.
"""

from __future__ import annotations

from xdsl.ir import Operation, SSAValue

from tenfold.backend import spelling
from tenfold.backend.accesses import Pointer, Root
from tenfold.backend.kernels import FunctionPrinter, KernelPrinter
from tenfold.backend.writer import CheckedWriter, size_of
from tenfold.dialects import loop
from tenfold.dialects.loop.verifier import call_place, parameters_of
from tenfold.dialects.signature import entry_signature
from tenfold.errors import ModelError, UnsupportedError
from tenfold.ir.declarative import describe
from tenfold.ir.signature import OWN_SHAPE, Port, shape_text
from tenfold.runtime.abi import MAX_RANK
from tenfold.runtime.code import CallRecord
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim
from tenfold.shapes.facts import Condition, equal


class EntryPrinter(FunctionPrinter):
    fault_test = "tf_faulted"
    """The C function that follows the call of a kernel with checks."""
    seed = "(char *)&run->options.seed"

    def __init__(
        self, kernels: KernelPrinter, op: loop.Entry, earlier: EntryPrinter | None
    ) -> None:
        """It adds to the calls and the symbols of the `earlier` one, which is for another target."""
        super().__init__(kernels, CheckedWriter(), "tf_entry")
        self.signature, self._outputs = entry_signature(op), op.outputs
        self.layout = kernels.layout
        self.calls: list[CallRecord] = earlier.calls if earlier else []
        self.bound: list[str] = earlier.bound if earlier else []
        """The symbols that data gives their values."""
        self._definitions: dict[str, Dim] = {}
        self._weights = Root("run->weights", "char", self.writer)
        self._unsized = set(filter(_takes_memory, op.walk()))
        """The ops that ask for memory and are still to come."""
        self._repeats = False
        """Whether a loop may come back to one."""
        self._inputs(op)
        names = (inner.variable for inner in op.walk() if isinstance(inner, loop.Variable))
        self._variables = {
            name: self.writer.names.fresh("variable") for name in dict.fromkeys(names)
        }
        for name in self._variables.values():
            self.writer.line(f"tf_variable {name} = {{NULL, 0}};")
        self.region(op.body)
        self.text = self.writer.function("static TF_UNOPTIMIZED void tf_entry(tf_run *run)")

    def _inputs(self, op: loop.Entry) -> None:
        line, declare, ports = self.writer.line, self.writer.declare, op.inputs
        line(f"const int64_t {declare(str(loop.THREADS))} = run->options.threads;")
        for name, (number, axis) in self.signature.sources.items():
            line(f"const int64_t {declare(name)} = run->inputs[{number}].shape[{axis}];")
        sources = set(self.signature.sources.values())
        for number, (port, buffer) in enumerate(zip(ports, parameters_of(op), strict=True)):
            self._buffer(buffer, port.name, f"tf_input(run, {number})")
            for axis, size in enumerate(port.type.shape):
                if (number, axis) not in sources:
                    actual = f"run->inputs[{number}].shape[{axis}]"
                    text = f"input '{port.name}' must have the shape {list(port.type.shape)}"
                    pieces = [(f"{text}, but axis {axis} has the size ", actual)]
                    pieces += self._origins(size.names, "\nnote: ")
                    pieces += [(f"\nnote: {OWN_SHAPE}", "")] * bool(size.name)
                    self._require(f"{actual} == {self.index(size)}", "BAD_SHAPE", pieces)

    def _buffer(self, buffer: SSAValue, hint: str, address: str) -> None:
        """Declares the C pointer of a buffer that the runtime provides."""
        assert isinstance(buffer.type, loop.BufferType)
        root = self.root(buffer, buffer.type.data, hint, "char")
        self.writer.line(f"char *const {root.name} = {address};")

    def op(self, op: Operation) -> None:
        line = self.writer.line
        self._unsized.discard(op)
        match op:
            case loop.Call():
                self._call(op)
            case loop.Weight():
                offset = dims.dim(self.layout.place(op.recipe))
                self.pointers[op.results[0]] = Pointer(self._weights, op.element, offset)
            case loop.Seed():
                self._buffer(op.results[0], "seed", self.seed)
            case loop.Workspace():
                size = self.index(op.size * size_of(op.element))
                self._buffer(op.results[0], "workspace", f"tf_workspace(run, {size})")
            case loop.Variable():
                size, name = self.index(op.size * size_of(op.element)), self._variables[op.variable]
                self._buffer(op.results[0], "contents", f"tf_reserve(run, &{name}, {size})")
            case loop.Break():
                line(f"if ({self._holds(self.condition(op.condition))}) break;")
            case loop.Output():
                port = self._outputs[op.number]
                shape = f"(const int64_t[]){{{', '.join(map(self.index, port.type.shape)) or 0}}}"
                self._buffer(op.results[0], port.name, f"tf_output(run, {op.number}, {shape})")
                if op.input is not None:
                    line(f"tf_start_from(run, {op.number}, {op.input});")
            case loop.Guard():
                self._guard(op)
            case loop.Bind():
                value = self.values[op.value].text
                pieces = [("a size that depends on data is out of range: ", value)]
                self._require(f"{value} >= 0 && {value} <= {dims.LIMIT}", "BAD_VALUE", pieces)
                line(f"if (run->options.bound) run->options.bound[{len(self.bound)}] = {value};")
                self.bound.append(str(op.symbol.name))
                super().op(op)
            case loop.Load() | loop.Store():
                exact = "run->report->exact = 0; " * bool(self._unsized or self._repeats)
                line(f"if (run->dry) {{ {exact}return; }}")
                super().op(op)
            case loop.Check():
                super().op(op)
                line(f"if (tf_faulted(run, {_place(describe(op.location))})) return;")
            case loop.For():
                outside = self._repeats
                self._repeats |= any(map(_takes_memory, op.walk()))
                super().op(op)
                self._repeats = outside
            case loop.Let():
                self._definitions[str(op.symbol.name)] = op.value
                super().op(op)
            case loop.Alloc():
                raise ModelError("loop.alloc cannot become C", notes=["run the pass plan-memory"])
            case _:
                super().op(op)

    def symbol_value(self, value: Dim) -> str:
        return f"tf_symbol(run, {self.writer.index(value)})"

    def loop_head(self, op: loop.For, start: str, condition: str, step: str) -> str:
        stopped = "run->status" if any(map(_takes_memory, op.walk())) else "run->dry"
        return f"for ({start}; {condition} && !{stopped}; {step})"

    def _from_inputs(self, size: Dim) -> Dim:
        named = size.names & self._definitions.keys()
        return size.substitute({name: self._from_inputs(self._definitions[name]) for name in named})

    def _call(self, op: loop.Call) -> None:
        statement = self.call(op)
        if op.nodes:
            self.writer.line(spelling.comment(", ".join(op.nodes)))
        self.writer.line(f"if (tf_call(run, {len(self.calls)})) {statement}")
        if self.kernels[op.callee].checks:
            self.writer.line(f"if ({self.fault_test}(run, {_place(call_place(op))})) return;")
        flops, traffic = (str(self._from_inputs(size)) for size in (op.flops, op.traffic))
        self.calls.append(CallRecord(op.callee, op.nodes, flops, traffic, self.kernels.target.name))

    def _guard(self, op: loop.Guard) -> None:
        error = self.signature.guard_error(op.condition, op.reason, {}, describe(op.location))
        pieces = [(str(error), ""), *self._origins(op.condition.names, ", and ")]
        self._require(self._holds(self.condition(op.condition)), "BAD_SHAPE", pieces, op.choice)

    def _holds(self, condition: Condition) -> str:
        if not condition.names:
            return str(int(condition.holds({})))
        # Two sides that overflow may still have a difference that does not.
        exact = equal(condition.slack, 0) if condition.relation == "==" else condition
        return self.writer.condition(exact)

    def _origins(self, symbols: frozenset[str], lead: str) -> list[tuple[str, str]]:
        return [
            (
                f"{' and ' if i else lead}{self.signature.origin(name)} {name} = ",
                self.index(dims.symbol(name)),
            )
            for i, name in enumerate(sorted(symbols))
        ]

    def _require(
        self, condition: str, status: str, pieces: list[tuple[str, str]], choice: int = 0
    ) -> None:
        """Prints a test that fails the run with a message unless `condition` holds.

        Each piece of the message is a text, and the integer to print after it, if any.
        """
        template = "".join("%s%lld" if number else "%s" for _, number in pieces)
        values = "".join(
            f", {spelling.string(text)}" + f", (long long){number}" * bool(number)
            for text, number in pieces
        )
        with self.writer.block() as head:
            head.append(f"if (!({condition}))")
            if choice:
                self.writer.line(f"if (run->options.choice) *run->options.choice = {choice};")
            self.writer.line(f'tf_fail(run, TENFOLD_{status}, "{template}"{values});')
            self.writer.line("return;")

    def tables(self, fingerprint: str, number: int, is_last: bool) -> str:
        """Describes the program of this `number` among those for several targets."""
        target, lines, lists = self.kernels.target, list[str](), list[str]()
        for name, ports in ("inputs", self.signature.inputs), ("outputs", self.signature.outputs):
            lists.append(f"tf_{name}" if ports else "NULL")
            if ports:
                lines += [f"static const tenfold_port tf_{name}[] = {{", *map(_row, ports), "};"]
        counts = f"{len(self.signature.inputs)}, {len(self.signature.outputs)}"
        info = f'"{target.name}", {counts}, {", ".join(lists)}, {self.layout.size}, "{fingerprint}"'
        lines.append(
            f"static int tf_is_supported(void) {{ return {self.kernels.support_test()}; }}"
        )
        fields = f".info = {{{info}}}", ".entry = tf_entry", ".is_supported = tf_is_supported"
        symbol = f"TF_NAME(tf_program_{number})" if number else "tf_this_program"
        if code := self.kernels.device_code():
            lines.append(f"extern const struct tf_device_code {code};")
            fields = *fields, f".device = &{code}"
        if not is_last:
            lines.append(f"extern const tf_program TF_NAME(tf_program_{number + 1});")
            fields = *fields, f".fallback = &TF_NAME(tf_program_{number + 1})"
        lines += [f"const tf_program {symbol} = {{", *(f"    {f}," for f in fields), "};"]
        return "\n".join(lines)


def _takes_memory(op: Operation) -> bool:
    return isinstance(op, loop.Workspace | loop.Variable | loop.Output)


def _place(place: str) -> str:
    return spelling.string(f"{place}: " if place else "")


def _row(port: Port) -> str:
    if len(port.shape) > MAX_RANK:
        raise UnsupportedError(f"'{port.name}' has more than {MAX_RANK} axes")
    texts = map(spelling.string, (port.name, port.dtype.name, shape_text(port)))
    return f"    {{{', '.join(texts)}, {port.dtype.itemsize}, {len(port.shape)}}},"
