"""A model is one safetensors file: the weights, and a JSON header that says what they are."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from rayknit.errors import InputError
from rayknit.output import PathLike, plain, sha256

#: The kinds of file whose format has moved on from version 1.
FORMAT_VERSIONS = {"null distribution": 2, "stereo": 3}
SECTIONS = ("architecture", "features", "preprocessing", "training_range", "provenance")


@dataclass(frozen=True)
class ModelFile:
    """The content of a model file, and the hash of the file."""

    tensors: dict[str, Tensor]
    header: dict[str, Any]
    sha256: str


def write_tensors(path: PathLike, tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> None:
    """Write tensors and a JSON header as a safetensors file."""
    copies = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    version = FORMAT_VERSIONS.get(header.get("kind", ""), 1)
    metadata = {"rayknit": json.dumps(plain({"format_version": version, **header}))}
    Path(path).write_bytes(safetensors.torch.save(copies, metadata))


def read_tensors(path: PathLike) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Read what `write_tensors` wrote. Nothing is unpickled."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})["rayknit"])
            version = int(header["format_version"])
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{path} is a safetensors file, but not one of rayknit's.") from None
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"{path} is not a whole safetensors file ({error}).") from None
    if version > (newest := FORMAT_VERSIONS.get(header.get("kind"), 1)):
        raise InputError(
            f"{path} has format version {version}, and this rayknit reads up to "
            f"{newest}. Upgrade rayknit."
        )
    return tensors, header


def save_model(
    path: PathLike, kind: str, tensors: Mapping[str, Tensor], header: Mapping[str, Any]
) -> None:
    """Write a model of this `kind`, "sky" or "stereo". `header` needs all of `SECTIONS`."""
    if missing := [section for section in SECTIONS if section not in header]:
        raise ValueError(f"The model's header lacks {missing}.")
    write_tensors(path, tensors, {"kind": kind, **header})


def read_model(path: PathLike, kind: str) -> ModelFile:
    """Read a model, and refuse one that is not of this `kind`."""
    tensors, header = read_tensors(path)
    if header.get("kind") != kind:
        raise InputError(f"{path} is a {header.get('kind')} file; a {kind} model is needed here.")
    if missing := [section for section in SECTIONS if section not in header]:
        raise InputError(f"The header of {path} lacks {', '.join(missing)}.")
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise InputError(f"{path} holds weights that are not finite.")
    return ModelFile(tensors, header, sha256(path))


def find_model(name_or_path: PathLike, shipped: Path) -> Path:
    """Return the file of a model that is given by its path or by its name in `shipped`."""
    files = {file.stem: file for file in sorted(shipped.glob("*.safetensors"))}
    if isinstance(name_or_path, str) and name_or_path in files:
        return files[name_or_path]
    if not Path(name_or_path).is_file():
        raise InputError(
            f"'{name_or_path}' is neither a file nor a shipped model ({', '.join(files)})."
        )
    return Path(name_or_path)
