"""The schedules of attention, which hold the scores of a few queries at a time."""
