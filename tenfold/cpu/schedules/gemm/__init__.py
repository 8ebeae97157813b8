"""The blocked matrix product, and the schedule of matmul."""
