"""The physics, written once: geometry, propagation and scattering. Lengths are in µm."""
