"""Networks and their files. Importing this package does not import Flax."""

SHIPPED_NAMES = ("declutter", "builtin")
