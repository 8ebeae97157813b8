"""`tenfold tune`: the search, the workbench that measures for it, and the process between them."""
