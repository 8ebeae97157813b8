"""From the nn dialect to the loop dialect."""
