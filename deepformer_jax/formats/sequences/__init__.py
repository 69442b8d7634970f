"""From a scanner's transmit events to recordings, for every format."""
