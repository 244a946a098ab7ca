"""The network that reads the pixels."""
