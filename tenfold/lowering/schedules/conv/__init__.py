"""The schedules of convolutions."""
