"""Two-dimensional acoustics in a medium of varying sound speed and density."""
