"""The Python interface. `holoflight` itself exports it."""
