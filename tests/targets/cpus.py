from tenfold.targets import TARGETS

CPUS = {name: target for name, target in TARGETS.items() if target.kind == "cpu"}
