"""Where patterns come from: their sources, and how their events were deflected."""

from rayknit.sky.region import CatalogueObject
from rayknit.sky.source_fit.posterior import SourceFit
from rayknit.sky.source_fit.sampling import ConvergenceError, fit_source
from rayknit.sky.source_fit.source import Source

__all__ = ["CatalogueObject", "ConvergenceError", "Source", "SourceFit", "fit_source"]
