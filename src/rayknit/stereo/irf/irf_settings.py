"""The settings of the cuts and the response functions."""

from typing import Annotated

from rayknit.core.settings import Count, Positive, validated, within
from rayknit.errors import InputError
from rayknit.stereo.evaluation.evaluation_settings import EDGES, RandomSeed

MAX_TYPES = 10
#: The efficiency of a cut that is not optimised, as is usual in LST-1's analyses.
USUAL_EFFICIENCY = 0.7
_Efficiency = Annotated[float, within(0.05, 1)]
_PerDecade = Annotated[int, within(1, 50)]


@validated
class IrfSettings:
    """How cuts are chosen and response functions are binned.

    Attributes
    ----------
    alpha
        The size of the on region over that of the off region.
    min_energy_tev, max_energy_tev, reco_bins_per_decade
        The cuts' bins of reconstructed energy. Those that no simulated gamma reaches are dropped.
    offset_edges_deg
        Bins of the distance from the pointing direction. The cuts serve all of them. By default
        half degrees up to 3, as far as the simulated cones allow; for point-like gammas, whole.
    n_types
        Event types, with equal shares of the gammas, by predicted direction error.
    point_like
        Apply the direction cut and write it as RAD_MAX, instead of a full-enclosure response.
    gamma_efficiency, direction_efficiency
        The share of the gammas that the gammaness cut keeps, and the share of those that the
        direction cut keeps. With a `gamma_efficiency`, or without protons, nothing is optimised,
        and what is not given is 0.7.
    cut_share
        The share of the background showers on which the cuts are optimised. The others give the
        rate, which chance in the optimisation would otherwise lower. With 0, all serve for both.
    min_showers
        The fewest independent showers from which a cut, a sensitivity or a background is taken.
    background_bins_per_cut
        The background has finer bins than the cuts, since gammapy interpolates between them.
    smooth_below
        A bin with fewer independent showers draws on its neighbours. 400 give an error of 5%.
    """

    hours: Annotated[float, within(1e-3, 1e5)] = 50.0
    alpha: Annotated[float, within(1e-3, 10)] = 0.2
    min_energy_tev: Annotated[float, within(1e-4, 1e3)] = 10**-1.9
    max_energy_tev: Positive = 10**2.3
    true_bins_per_decade: _PerDecade = 10
    reco_bins_per_decade: _PerDecade = 5
    offset_edges_deg: Annotated[tuple[Annotated[float, within(0, 30)], ...], EDGES] | None = None
    n_types: Annotated[int, within(1, MAX_TYPES)] = 1
    point_like: bool = False
    cut_share: Annotated[float, within(0, 0.9)] = 0.4
    min_showers: Count = 10
    seed: RandomSeed = 0
    background_bins_per_cut: Annotated[int, within(1, 10)] = 4
    smooth_below: Count = 400
    gamma_efficiency: _Efficiency | None = None
    direction_efficiency: _Efficiency | None = None

    def __post_init__(self) -> None:
        if not 10 * self.min_energy_tev <= self.max_energy_tev <= 1e5:
            raise InputError("Setting 'max_energy_tev' must be from 10 'min_energy_tev' to 1e5.")
        if self.seed and not self.cut_share:
            raise InputError("The seed would not act: with 'cut_share' = 0 nothing is drawn.")

    def fixed_efficiencies(self, has_protons: bool) -> tuple[float, float] | None:
        """Return the efficiencies of both cuts, or None if they are to be optimised."""
        if has_protons and not self.gamma_efficiency:
            return None
        gamma, direction = self.gamma_efficiency, self.direction_efficiency
        return gamma or USUAL_EFFICIENCY, direction or USUAL_EFFICIENCY
