"""The track network, on a graph of events and candidate tracks.

A source's events lie on a track: their distance from the source grows as 1 / E, and so does
their scatter. `seeds` proposes tracks, `fitting` passes messages between tracks and events, and
`network` holds the learned read-out.
"""

from rayknit.sky.networks.tracks.network import TrackNetwork, TrackSettings

__all__ = ["TrackNetwork", "TrackSettings"]
