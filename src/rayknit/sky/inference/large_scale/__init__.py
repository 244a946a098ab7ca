"""The first harmonic in right ascension, the dipole and the quadrupole of event lists."""
