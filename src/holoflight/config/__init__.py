"""Settings: the model that validates them, and the files and words they come from."""
