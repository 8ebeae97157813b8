"""The pass `distribute`, which gives each thread its part of a nest."""
