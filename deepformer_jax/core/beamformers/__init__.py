"""Methods that form a (depth, line) image at unit gain, and the protocol that they share."""
