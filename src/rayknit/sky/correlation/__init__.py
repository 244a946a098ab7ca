"""The likelihood that a share of the events comes from the objects of a catalogue."""
