"""All that only an NVIDIA GPU needs. machine.py lists the parts."""

from tenfold.transforms import define_passes

define_passes(__name__, {"distribute": "distribute.distribute:Distribute"})
