"""The settings of an evaluation and of its baselines."""

from dataclasses import field
from itertools import pairwise
from typing import Annotated

from pydantic import AfterValidator, Field

from rayknit.core.settings import Count, validated, within
from rayknit.errors import InputError


def _rising(edges: tuple[float, ...]) -> tuple[float, ...]:
    if not (2 <= len(edges) <= 201 and all(a < b for a, b in pairwise(edges))):
        raise ValueError("needs 2 to 201 rising values")
    return edges


#: Marks a tuple as the edges of bins.
EDGES = AfterValidator(_rising)
RandomSeed = Annotated[int, within(0, 2**32 - 1)]
_FeatureShare = Annotated[float, Field(gt=0, le=1)]
_NOT_EMPTY = Field(min_length=1)


@validated
class BaselineSettings:
    """How the baselines are trained.

    Attributes
    ----------
    n_trees
        Trees in each forest, shared out among the folds.
    n_folds
        Groups of showers. Each is held out from one part of every forest.
    leaf_sizes, feature_shares
        The values of ``min_samples_leaf`` and ``max_features`` among which a forest is tuned.
    n_boosted_trees
        The most trees that a boosted model may take.
    max_events
        Training events of each particle type; whole showers are drawn if there are more.
    standard_only
        Leave out disp and boosted residuals, which take most of the time.
    """

    n_trees: Annotated[int, within(2, 5000)] = 100
    n_folds: Annotated[int, within(2, 20)] = 5
    leaf_sizes: Annotated[tuple[Count, ...], _NOT_EMPTY] = (1, 3, 10)
    feature_shares: Annotated[tuple[_FeatureShare, ...], _NOT_EMPTY] = (0.33, 0.6, 0.15)
    n_boosted_trees: Annotated[int, within(1, 10_000)] = 600
    max_events: Annotated[int, within(100, 1e8)] = 200_000
    standard_only: bool = False

    def __post_init__(self) -> None:
        if self.n_trees < self.n_folds:
            raise InputError("Setting 'n_trees' must give each of the 'n_folds' a tree.")


@validated
class EvaluationSettings:
    """How methods are compared.

    Attributes
    ----------
    energy_edges_tev
        Bins of true energy. The default is the paper's: five a decade, 25 GeV to 100 TeV.
    kept
        The share of each bin's gammas that the gammaness cut keeps.
    min_showers
        A bin with fewer distinct gamma showers gets no value.
    importance_events
        Events on which features are ranked. With 0 they are not.
    """

    energy_edges_tev: Annotated[tuple[Annotated[float, within(1e-4, 1e5)], ...], EDGES] = tuple(
        10 ** (step / 5) for step in range(-8, 11)
    )
    kept: Annotated[float, within(0.01, 1)] = 0.3
    n_resamples: Annotated[int, within(10, 10_000)] = 200
    min_showers: Count = 10
    importance_events: Annotated[int, within(0, 1e6)] = 4000
    baselines: BaselineSettings = field(default_factory=BaselineSettings)
    seed: RandomSeed = 0
