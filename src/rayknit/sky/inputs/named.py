"""Objects that are known by name."""

NAMED_OBJECTS = {
    "Cen A": (201.365, -43.019),
    "NGC 4945": (196.365, -49.468),
    "M83": (204.254, -29.866),
    "NGC 253": (11.888, -25.288),
    "M82": (148.970, 69.680),
    "NGC 1068": (40.670, -0.013),
    "M87": (187.706, 12.391),
    "Fornax A": (50.674, -37.208),
    "Mrk 421": (166.114, 38.209),
    "Galactic centre": (266.417, -29.008),
}
"""The usual candidates among the nearby galaxies, with their ICRS RA and Dec in degrees."""

OTHER_NAMES = {
    "Centaurus A": "Cen A",
    "NGC 5128": "Cen A",
    "NGC 5236": "M83",
    "NGC 3034": "M82",
    "M77": "NGC 1068",
    "Virgo A": "M87",
    "NGC 4486": "M87",
    "NGC 1316": "Fornax A",
    "Markarian 421": "Mrk 421",
    "Galactic center": "Galactic centre",
    "Sgr A*": "Galactic centre",
}
