"""Complex samples: their carrier, their sign of Q and their conversion."""
