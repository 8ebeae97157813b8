"""All that only an NVIDIA GPU needs. machine.py lists the parts."""

from tenfold.transforms import define_passes

define_passes(
    __name__,
    {
        "distribute": "distribute.distribute:Distribute",
        "merge-launches": "merge_launches:MergeLaunches",
        "merge-products": "merge_products:MergeProducts",
        "round-products": "round_products:RoundProducts",
    },
)
