from tenfold.extend import Backend, Decline, nn


class Chip(Backend):
    """Takes relu, neg and add, and an exp only together with the abs before it."""

    name = "chip"

    def takes(self, op, facts):
        if isinstance(op, nn.Tanh):
            raise Decline("the chip has no tanh")
        if isinstance(op, nn.Exp) and isinstance(before := nn.producer(op.input), nn.Abs):
            return [before, op]
        return [op] if isinstance(op, nn.Relu | nn.Neg | nn.Add) else None

    def emit(self, b):
        b.run("return 1;")
