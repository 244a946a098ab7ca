"""What a DL2 table was made with. Responses hold only for events that were made alike."""

import json
from collections.abc import Container, Sequence
from dataclasses import dataclass

from rayknit.errors import InputError
from rayknit.stereo.events.batch import Array
from rayknit.stereo.events.subarray import Subarray, describe_telescopes
from rayknit.stereo.io.reader import DL2, EventFile

# A table says how it was made in these attributes, which ctapipe-merge keeps.
_MODEL, _SHA256, _SUBARRAY = "RAYKNIT_MODEL", "RAYKNIT_MODEL_SHA256", "RAYKNIT_SUBARRAY"
#: A table has this attribute if its events were not required to fit the model.
MISMATCH_ATTRIBUTE = "RAYKNIT_ALLOW_MISMATCH"


@dataclass(frozen=True)
class Origin:
    """A model, and the telescopes that it was given.

    `rayknit.output.plain` turns it into JSON's types, and `rayknit.core.settings.from_dict` back.

    Attributes
    ----------
    model, sha256
        The model's name and the hash of its file; empty for a model that was never saved.
    telescopes, efficiency
        The ascending ids of those that took part, and the efficiency that each was corrected for.
    min_telescopes
        The number of good images that an event needed.
    """

    model: str
    sha256: str
    telescopes: tuple[int, ...]
    min_telescopes: int
    efficiency: tuple[float, ...]

    @classmethod
    def of(
        cls, model: str | None, sha256: str | None, subarray: Subarray, array: Array
    ) -> "Origin":
        """Describe the use of a model on an array."""
        ids = subarray.ids_in(array)
        efficiency = tuple(subarray.efficiency_of(ids).tolist())
        return cls(model or "", sha256 or "", ids, subarray.least(array), efficiency)

    @property
    def subarray(self) -> Subarray:
        """The choice that repeats this one."""
        own = zip(self.telescopes, self.efficiency, strict=True)
        corrected = tuple((tel_id, share) for tel_id, share in own if share != 1)
        return Subarray(self.telescopes, self.min_telescopes, efficiencies=corrected)

    @property
    def efficiency_text(self) -> str:
        """The efficiencies as ``--efficiency`` takes them."""
        if len(shares := sorted(set(self.efficiency))) == 1:
            return f"{shares[0]:g}"
        own = list(zip(self.telescopes, self.efficiency, strict=True))
        groups = ((describe_telescopes(i for i, e in own if e == share), share) for share in shares)
        return ",".join(f"{ids}={share:g}" for text, share in groups for ids in text.split(","))

    def difference(self, other: "Origin", *, efficiency: bool = True) -> str | None:
        """Say how two differ, in words that follow "they were made with". Names do not count."""
        both = self, other
        if self.sha256 != other.sha256:
            what, values = "models", [f"{o.model} ({o.sha256[:8]})" for o in both]
        elif self.telescopes != other.telescopes:
            what, values = "telescopes", [describe_telescopes(o.telescopes) for o in both]
        elif self.min_telescopes != other.min_telescopes:
            what, values = "least multiplicities", [str(o.min_telescopes) for o in both]
        elif efficiency and self.efficiency != other.efficiency:
            what, values = "optical efficiencies", [o.efficiency_text for o in both]
        else:
            return None
        return f"different {what}: {' and '.join(values)}"

    def attributes(self, allow_mismatch: bool) -> dict[str, str]:
        """Return the attributes of a table that was made so."""
        choice = {key: getattr(self, key) for key in ("telescopes", "min_telescopes", "efficiency")}
        texts = {_MODEL: self.model, _SHA256: self.sha256, _SUBARRAY: json.dumps(choice)}
        texts[MISMATCH_ATTRIBUTE] = "True" * allow_mismatch
        return {name: text for name, text in texts.items() if text}


def read_origin(file: EventFile, prefixes: Container[str] | None = None) -> Origin | None:
    """Return what a file's DL2 tables were made with, or None if rayknit did not make them.

    `prefixes` are the tables' names, such as ``RayknitEnergy``; those that rayknit made must agree.
    Without them, the answer is for the tables that were added last.
    """
    found: dict[str, Origin] = {}
    for group in file.children(DL2):
        for prefix in file.children(f"{DL2}/{group}"):
            if (table := file.find(f"{DL2}/{group}/{prefix}")) is not None:
                model, sha256, text = map(table.attribute, (_MODEL, _SHA256, _SUBARRAY))
                if sha256 or text:
                    found[prefix] = _origin(file, model, sha256, text)
    # The first files that `apply` wrote name their model in their provenance alone.
    record, last = file.provenance() or {}, None
    while model := record.get("model"):
        name = record.get("settings", {}).get("name", "")
        for prefix in f"{name}Direction", f"{name}Energy", f"{name}Classifier":
            found.setdefault(prefix, _origin(file, model["name"], model["sha256"], None))
            last = last or prefix
        record = record.get("earlier", {})
    if prefixes is None:
        return found[last] if last else next(iter(found.values()), None)
    chosen = [(prefix, origin) for prefix, origin in found.items() if prefix in prefixes]
    for prefix, origin in chosen:
        if difference := chosen[0][1].difference(origin):
            raise InputError(
                f"The tables {chosen[0][0]} and {prefix} of {file.path} were made with "
                f"{difference}."
            )
    return chosen[0][1] if chosen else None


def _origin(file: EventFile, model: str | None, sha256: str | None, text: str | None) -> Origin:
    if text is None:
        return Origin.of(model, sha256, Subarray(), file.array)
    choice = json.loads(text)
    ids, efficiency = tuple(choice["telescopes"]), tuple(choice["efficiency"])
    return Origin(model or "", sha256 or "", ids, choice["min_telescopes"], efficiency)


def common_origin(
    files: Sequence[EventFile], prefixes: Container[str] | None = None, *, efficiency: bool = True
) -> Origin | None:
    """Return the first `read_origin` of some files, and refuse files that differ in it."""
    known = [(file, origin) for file in files if (origin := read_origin(file, prefixes))]
    for file, origin in known:
        if difference := known[0][1].difference(origin, efficiency=efficiency):
            raise InputError(f"{known[0][0].path} and {file.path} were made with {difference}.")
    return known[0][1] if known else None
