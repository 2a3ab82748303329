"""The networks of the FLASHµ paper, computed as its public implementation computes them."""
