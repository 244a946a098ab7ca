"""`rayknit stereo show`."""

import json
from pathlib import Path

from rayknit.cli.options import AllowMismatch, OutFile, Overwrite
from rayknit.cli.stereo import subarray
from rayknit.errors import InputError

# Where each format keeps a free text, which takes the record of how the picture was made.
_METADATA_KEYS = {".png": "Description", ".svg": "Description", ".pdf": "Subject"}


def show(
    file: Path,
    /,
    *,
    model: str,
    out: OutFile,
    event_id: int | None = None,
    obs_id: int | None = None,
    min_telescopes: subarray.MinTelescopes = None,
    allow_mismatch: AllowMismatch = False,
    overwrite: Overwrite = False,
) -> None:
    """Draw one event: its images, the array, each telescope's weight and the result.

    With a model that reads pixels, it also draws the cameras and each pixel's weight.

    Parameters
    ----------
    file
        A ctapipe file with image parameters.
    model
        A shipped model's name, or a model file.
    out
        The picture to write: .png, .svg or .pdf.
    event_id
        The event. Default: the first that can be reconstructed.
    obs_id
        Its run, where the file has several.
    """
    if (key := _METADATA_KEYS.get(Path(out).suffix.lower())) is None:
        raise InputError(f"The picture {out} must end in {', '.join(_METADATA_KEYS)}.")
    from rayknit.output import new_file, provenance
    from rayknit.report.stereo_event import event_figure
    from rayknit.stereo.evaluation.explain import explain_event
    from rayknit.stereo.inference.model import load_model

    loaded = load_model(model, "cpu", allow_mismatch=allow_mismatch)
    loaded = loaded.using(min_telescopes=min_telescopes)
    inputs = [file, *filter(None, [loaded.path])]
    with new_file(out, overwrite=overwrite, inputs=inputs) as draft:
        event = explain_event(file, loaded, event_id, obs_id)
        record = provenance(settings={"event": event.title}, inputs=inputs)
        record["mismatches"] = event.mismatches
        event_figure(event).savefig(draft, dpi=130, metadata={key: json.dumps(record)})
    print(event)
