"""Archives, batches, catalogs and weights on disk. Nothing here imports torch."""
