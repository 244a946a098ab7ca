"""The named recipes: training with them, and tuning them."""

from functools import partial
from pathlib import Path
from typing import Any

from rayknit.core.parallel import piece_seed
from rayknit.core.settings import as_dict, updated
from rayknit.errors import InputError
from rayknit.learn import seeded
from rayknit.learn import tune as tuning
from rayknit.output import provenance
from rayknit.sky.networks.model import Model
from rayknit.sky.population.training import PaperPopulationRecipe, PopulationRecipe
from rayknit.sky.training.mixture import MixtureRecipe
from rayknit.sky.training.paper import SingleSourceRecipe
from rayknit.sky.training.recipe import Recipe, Run
from rayknit.sky.training.tracks import TrackRecipe

PRESETS: dict[str, Recipe] = {
    "default": MixtureRecipe(),
    "tracks": TrackRecipe(),
    "paper-gcn": SingleSourceRecipe(),
    "paper-dgcnn": PaperPopulationRecipe(),
    "population": PopulationRecipe(),
}


def get_recipe(preset: str) -> Recipe:
    """Return the settings of a preset."""
    if preset not in PRESETS:
        raise InputError(f"Unknown preset '{preset}'. Known: {', '.join(PRESETS)}.")
    return PRESETS[preset]


def train(
    preset: str = "default",
    changes: dict[str, Any] | None = None,
    *,
    seed: int = 0,
    device: str = "auto",
    checkpoint: Path | None = None,
    on_validation: tuning.Report | None = None,
) -> Model:
    """Train a model.

    Parameters
    ----------
    preset
        ``default``, ``tracks``, ``population``, ``paper-gcn`` or ``paper-dgcnn``.
    changes
        Changes to the preset's settings, nested as in a settings file; for example
        ``{"observatory": "ta", "optimisation": {"steps": 500}}``.
    checkpoint
        A file that is written during the run, and resumed from if it exists.
    on_validation
        Is told each validation's step and loss.
    """
    recipe = updated(get_recipe(preset), changes or {})
    with seeded(piece_seed(seed)):
        network = recipe.build().place(device)
    history = recipe.train(network, Run(seed, network.device, checkpoint, on_validation))
    record = provenance(settings=recipe, seed=seed) | {"preset": preset, "history": vars(history)}
    return Model(preset, network.eval(), recipe.training_range(), record)


def tune(
    preset: str, changes: dict[str, Any], *, seed: int = 0, device: str = "auto", **search: Any
) -> tuple[Recipe, tuning.Tuning]:
    """Search the preset's `search_space` for the lowest validation loss, on the same skies.

    What `changes` sets is held fixed. `search` goes to `rayknit.learn.tune.tune`. Returns the
    best settings, and a summary of the search.
    """
    recipe = updated(get_recipe(preset), changes)
    tables = {name: table for name, table in changes.items() if isinstance(table, dict)}
    fixed = {f"{name}.{key}" for name, table in tables.items() for key in table} | set(changes)
    space = {name: values for name, values in recipe.tuned().items() if name not in fixed}
    if not space:
        raise InputError(f"The settings fix all that is tuned: {', '.join(recipe.tuned())}.")
    objective = partial(_validation_loss, preset, recipe, seed, device)
    outcome = tuning.tune(objective, space, identity=recipe.identity(), seed=seed, **search)
    return updated(recipe, outcome.changes), outcome


def _validation_loss(
    preset: str, recipe: Recipe, seed: int, device: str, trial: dict, report: tuning.Report
) -> float:
    changes = as_dict(updated(recipe, trial))
    model = train(preset, changes, seed=seed, device=device, on_validation=report)
    return model.provenance["history"]["validation_loss"][-1]
