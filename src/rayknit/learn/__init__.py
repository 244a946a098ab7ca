"""Training and model files, for both halves."""

from rayknit.learn.device import batch_on, choose_device, seeded
from rayknit.learn.loop import Optimisation, fit
from rayknit.learn.modelfile import ModelFile, find_model, read_model, save_model
from rayknit.learn.state import History

__all__ = [
    "History",
    "ModelFile",
    "Optimisation",
    "batch_on",
    "choose_device",
    "find_model",
    "fit",
    "read_model",
    "save_model",
    "seeded",
]
