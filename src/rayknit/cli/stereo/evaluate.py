"""`rayknit stereo evaluate`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from rayknit.cli.options import (
    AllowMismatch,
    Device,
    OutDirectory,
    Overwrite,
    SeedOverFile,
    SettingsFile,
    Several,
)
from rayknit.core.settings import read_settings
from rayknit.errors import require_extra


def evaluate(
    *,
    gammas: Several[Path],
    out: OutDirectory,
    protons: Several[Path] = (),
    model: Several[str] = (),
    method: Several[str] = (),
    train_gammas: Several[Path] = (),
    train_protons: Several[Path] = (),
    select_by: str | None = None,
    one_image: Annotated[bool, Parameter(negative=())] = False,
    settings: SettingsFile = None,
    seed: SeedOverFile = None,
    device: Device = "auto",
    allow_mismatch: AllowMismatch = False,
    overwrite: Overwrite = False,
) -> None:
    """Compare reconstructions on identical simulated events.

    Parameters
    ----------
    gammas
        ctapipe files of gammas. All DL2 reconstructions in them are compared.
    protons
        ctapipe files of protons, for the figures on the particle type.
    model
        Models to apply and compare too, by name or file. The first one's features are ranked.
    method
        NAME=PREFIX,PREFIX,... treats these DL2 tables as one method.
    train_gammas
        Gammas on which to tune and train the three baselines.
    train_protons
        Protons for the same.
    select_by
        The method whose gammaness picks the most gamma-like events. Default: the first.
    one_image
        Compare on the events with one good image. For a single telescope this is the default.
    """
    require_extra("cta")
    from rayknit.output import new_directory
    from rayknit.report.stereo_evaluation.evaluation_page import FILES, write_evaluation_report
    from rayknit.stereo.evaluation import assessment
    from rayknit.stereo.evaluation.baselines.chain import Baselines
    from rayknit.stereo.evaluation.evaluation_settings import EvaluationSettings

    chosen = read_settings(EvaluationSettings(), settings, seed=seed)
    training = train_gammas, train_protons
    inputs = [*gammas, *protons, *train_gammas, *train_protons, *model, settings]
    with new_directory(out, overwrite=overwrite, inputs=inputs, writes=FILES) as draft:
        baselines = None
        if any(training):
            baselines = Baselines(*training, chosen.baselines, chosen.seed, one_image)
        result = assessment.evaluate(
            gammas,
            protons,
            models=model,
            methods=method,
            baselines=baselines,
            select_by=select_by,
            one_image=one_image,
            settings=chosen,
            device=device,
            allow_mismatch=allow_mismatch,
        )
        result.write(draft)
        write_evaluation_report(result, draft)
    print(f"{result}\nReport: {out / 'report.html'}")
