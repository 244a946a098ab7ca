"""Where single events came from."""
