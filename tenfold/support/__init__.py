"""What every layer may use: the machine, safe writing, progress and the garbage collector."""
