"""What the controller decides before any job starts: batches, keys, paths and resources."""
