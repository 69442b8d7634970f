"""From geometry to travel times, weights and delayed channels."""
