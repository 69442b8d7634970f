"""The stored forms of a model: files, runs and their checkpoints, of every released format."""
