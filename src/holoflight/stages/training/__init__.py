"""The file-to-file steps of training a detector."""
