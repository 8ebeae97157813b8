"""From the loop dialect to C that is compiled and loaded."""
