"""Nuclei up to iron, as people name them."""

import math
import re

from rayknit.errors import InputError

_ELEMENTS = (
    "h hydrogen proton protons p, he helium, li lithium, be beryllium, b boron, c carbon, "
    "n nitrogen, o oxygen, f fluorine, ne neon, na sodium, mg magnesium, al aluminium aluminum, "
    "si silicon, phosphorus, s sulfur sulphur, cl chlorine, ar argon, k potassium, ca calcium, "
    "sc scandium, ti titanium, v vanadium, cr chromium, mn manganese, fe iron"
)
_CHARGE_OF = {
    word: charge
    for charge, words in enumerate(_ELEMENTS.split(","), start=1)
    for word in (*words.split(), str(charge))
}
IRON = _CHARGE_OF["iron"]


def parse_nuclei(text: str) -> dict[int, float]:
    """Return the shares by rising charge of ``"iron"``, ``"14"`` or ``"N:3,Si:1"``."""
    shares: dict[int, float] = {}
    for item in text.split(","):
        name, *share = (part.strip() for part in re.split("[:=]", item, maxsplit=1))
        if name == "P":
            raise InputError("The composition 'P' can be a proton or phosphorus. Write it out.")
        try:
            charge, weight = _CHARGE_OF[name.lower()], float(share[0]) if share else 1.0
        except (KeyError, ValueError):
            raise InputError(
                f"Unknown composition '{text}'. Give an element up to iron by its name, symbol or "
                "charge; shares, as in N:0.7,Si:0.3; or mixed or light; or, with a tracked "
                "field, heavy."
            ) from None
        if charge in shares or not 0 < weight < math.inf:
            raise InputError(
                f"The composition '{text}' needs each nucleus once, with a share above 0."
            )
        shares[charge] = weight
    return {charge: shares[charge] / sum(shares.values()) for charge in sorted(shares)}
