"""Pure JAX functions from channel data to images. They do no I/O and hold no state."""
