"""From raw samples to complex baseband, without offsets or faulty channels."""
