"""From raw frames to clean holograms (Thiede §2.2)."""
