"""The networks, each with its features, its choice of images and its recipe."""

from rayknit.errors import InputError
from rayknit.stereo.networks.base import Network
from rayknit.stereo.networks.geometric.all_sky import AllSkyNetwork
from rayknit.stereo.networks.geometric.network import GeometricNetwork
from rayknit.stereo.networks.pixels.network import PixelNetwork
from rayknit.stereo.networks.stereograph import ReleasedStereograph, Stereograph

#: All that a model file can name. A preset trains the last of its networks.
NETWORKS: list[type[Network]] = [
    GeometricNetwork,
    AllSkyNetwork,
    PixelNetwork,
    Stereograph,
    ReleasedStereograph,
]


def network_of(preset: object) -> type[Network]:
    """Return the network that a preset trains."""
    presets = {network.preset: network for network in NETWORKS}
    if not isinstance(preset, str) or preset not in presets:
        raise InputError(f"There is no preset '{preset}'. Choose from {', '.join(presets)}.")
    return presets[preset]
