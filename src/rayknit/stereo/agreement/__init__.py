"""Whether observed and simulated events look alike, and whether it matters where they do not."""
