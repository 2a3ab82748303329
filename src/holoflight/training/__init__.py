"""Training of the shipped networks on simulated holograms."""
