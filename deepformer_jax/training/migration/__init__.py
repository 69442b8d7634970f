"""What lets the runs and datasets of earlier releases load, resume and be evaluated."""
