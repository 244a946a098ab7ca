"""From reconstructed runs to a data store in the GADF format, and a quick look at it."""
