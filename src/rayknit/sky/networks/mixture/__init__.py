"""The default network, which weighs three kinds of pattern in one score.

Straight tracks are those of `rayknit.sky.networks.tracks`. The others are `field` and `blob`:
`images` leads the events back, `bells` sums over them, and `sources` makes Bayes factors of the
sums. `network` holds the learned read-out.
"""

from rayknit.sky.networks.mixture.network import MixtureNetwork, MixtureSettings

__all__ = ["MixtureNetwork", "MixtureSettings"]
