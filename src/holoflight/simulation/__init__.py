"""Holograms and whole flights with known particles."""
