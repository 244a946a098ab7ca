"""From two sets of files to the verdict on them."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import combinations

import numpy as np

from rayknit.core.progress import task
from rayknit.errors import InputError
from rayknit.output import PathLike, provenance
from rayknit.stereo.agreement.differences import MIN_SHOWERS, Difference, measure
from rayknit.stereo.agreement.event_set import EventSet, read_set
from rayknit.stereo.agreement.quantities import TELESCOPE, quantities
from rayknit.stereo.agreement.result import Agreement, AgreementSettings
from rayknit.stereo.agreement.weights import Matched, matched
from rayknit.stereo.evaluation.samples.simulated import listed
from rayknit.stereo.evaluation.samples.stored import find_model
from rayknit.stereo.events.domain import TelescopeType, types_in
from rayknit.stereo.events.selection import CUT_COLUMNS
from rayknit.stereo.inference.model import Model
from rayknit.stereo.io.origin import read_origin
from rayknit.stereo.io.reader import EventFile
from rayknit.stereo.irf.apparatus import SAME_PLACE_M, Apparatus, choose_method, complete_methods

_ADVICE = " To compare all the same, pass --allow-mismatch (allow_mismatch=True)."


def compare(
    observed: Sequence[PathLike],
    simulated: Sequence[PathLike],
    *,
    method: str | None = None,
    allow_mismatch: bool = False,
    settings: AgreementSettings | None = None,
) -> Agreement:
    """Say where the images and the outputs of two sets of files differ, and whether it matters.

    Parameters
    ----------
    observed, simulated
        ctapipe files with image parameters. The simulated events are weighted to the observed
        ones' pointings, spectrum and share of gamma rays. Either set may be of the other kind.
    method
        The reconstruction whose outputs are compared, if the files have several: a name, or
        ``NAME=PREFIX,PREFIX,PREFIX``. If they have none, only the images are.
    allow_mismatch
        Go on although the sets are of other pointings, arrays, sites or models.
    """
    settings, notes = settings or AgreementSettings(), []

    def mismatch(message: str | None) -> None:
        if message and not allow_mismatch:
            raise InputError(message + _ADVICE)
        notes.extend([message] if message else [])

    with ExitStack() as stack:
        groups = [
            [stack.enter_context(EventFile(p)) for p in listed(g)] for g in (observed, simulated)
        ]
        if not all(groups):
            raise InputError("A comparison needs both observed and simulated files.")
        files = [*groups[0], *groups[1]]
        record = provenance(settings=settings, inputs=[file.path for file in files])
        _refuse_repeats(files, len(groups[0]), [entry["sha256"] for entry in record["inputs"]])
        prefixes: list[str] = []
        if method or len(complete := complete_methods(files)) > 1:
            method, prefixes = choose_method(files, method)
        elif complete:
            ((method, prefixes),) = complete.items()
        else:
            notes.append("Only images are compared. For the outputs, 'apply' a model to all files.")
        mismatch(_other_apparatus(files, prefixes))
        types, site = types_in(file.array for file in files), groups[1][0].site
        sets = [read_set(group, prefixes, types, settings.max_events) for group in groups]
        model, tel_ids = _model_of(files[0], prefixes), _common_ids(files, sets)
    weighted, uncovered = matched(sets[0], sets[1], site)
    mismatch(uncovered)
    result = judged(weighted, types, tel_ids, settings)
    record |= {"n_observed_files": len(groups[0]), "method": method, "tables": prefixes}
    used = (*model.features, *CUT_COLUMNS) if model else None
    notes += [*_particle_notes(*sets), *result.notes]
    return replace(result, used_columns=used, notes=notes, provenance=record)


def judged(
    sets: Matched,
    types: Sequence[TelescopeType],
    tel_ids: Sequence[int],
    settings: AgreementSettings,
) -> Agreement:
    """Measure the differences of all quantities."""
    sizes, notes = _sizes(sets), []
    groups: dict[str, dict[str, Difference | None]] = {}
    with task("Comparing") as advance:
        for block in quantities(sets.both, types, tel_ids):
            groups.setdefault(block.group, {}).update(measure(block, sets))
            advance(1)
    for group, own in groups.items():
        lacking = [name for name, found in own.items() if found is None]
        if lacking and not group.startswith(TELESCOPE):
            names = ", ".join(lacking) if any(own.values()) else "all"
            notes.append(f"Not compared, since a set has too few values: {names} ({group}).")
    differences = [found for own in groups.values() for found in own.values() if found]
    return Agreement(differences, sizes, sets.gamma_share, None, notes, settings, {})


def _refuse_repeats(files: Sequence[EventFile], n_observed: int, hashes: Sequence[str]) -> None:
    for i, j in combinations(range(len(files)), 2):
        if hashes[i] == hashes[j] and (i < n_observed) == (j < n_observed):
            raise InputError(f"{files[i].path} and {files[j].path} are the same file, in one set.")


def _other_apparatus(files: Sequence[EventFile], prefixes: Sequence[str]) -> str | None:
    first, *others = (Apparatus.of(file, prefixes) for file in files)
    for file, other in zip(files[1:], others, strict=True):
        if difference := first.difference(other):
            return f"{files[0].path} and {file.path} were made with {difference}."
    return None


def _model_of(file: EventFile, prefixes: Sequence[str]) -> Model | None:
    """Return the model of these tables, if it is the file's last one and can be found."""
    origin = read_origin(file, prefixes)
    return find_model(file) if origin and origin == read_origin(file) else None


def _common_ids(files: Sequence[EventFile], sets: Sequence[EventSet]) -> list[int]:
    """Return the ids that have images, if every id names one place in all the files."""
    places = [dict(zip(f.array.tel_id.tolist(), f.array.position_m, strict=True)) for f in files]
    ids = np.unique(np.concatenate([part.images["tel_id"] for part in sets])).tolist()
    if not all(tel_id in own for own in places for tel_id in ids):
        return []
    found = np.array([[own[tel_id] for tel_id in ids] for own in places])
    return ids if np.ptp(found - found[:, :1], axis=0).max() < 2 * SAME_PLACE_M else []


def _sizes(sets: Matched) -> dict[str, dict[str, int]]:
    sizes = {}
    for name, rows in ("observed", sets.is_observed), ("simulated", ~sets.is_observed):
        sizes[name] = {"events": int(rows.sum()), "showers": int(sets.n_showers(rows) + 1e-6)}
        if sizes[name]["showers"] < MIN_SHOWERS:
            how = "" if name == "observed" else ", weighted to the observed ones,"
            raise InputError(
                f"The {rows.sum()} {name} events{how} are worth {sizes[name]['showers']} "
                f"independent showers. A comparison needs {MIN_SHOWERS}."
            )
    return sizes


def _particle_notes(observed: EventSet, simulated: EventSet) -> list[str]:
    if not simulated.has_truth:
        return []
    given = set(simulated.events["is_gamma"].tolist())
    if observed.has_truth and (absent := set(observed.events["is_gamma"].tolist()) - given):
        what = "gamma rays" if True in absent else "showers other than gamma rays"
        return [f"Only the first set has {what}, which alone makes the sets differ."]
    if not observed.has_truth and given == {True}:
        return ["The simulation has only gamma rays. Any hadrons in the runs make the sets differ."]
    return []
