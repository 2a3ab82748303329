"""The reconstruction baseline (Thiede §2): reconstruct, threshold, join, focus, classify, size."""
