"""A trained stereo model: its predictions, and its file."""

import logging
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rayknit.core.settings import from_dict
from rayknit.core.summary import Summarised
from rayknit.errors import InputError
from rayknit.learn import choose_device, find_model, read_model, save_model
from rayknit.output import PathLike, sha256
from rayknit.stereo.events import frames
from rayknit.stereo.events.batch import Events
from rayknit.stereo.events.domain import Cleaning, TrainingRange
from rayknit.stereo.events.encoding import Encoding, encode
from rayknit.stereo.events.graphs import LENGTH_UNIT_M
from rayknit.stereo.events.prediction import Prediction
from rayknit.stereo.events.selection import enough_images
from rayknit.stereo.events.subarray import Efficiency, Subarray, Telescopes, describe_telescopes
from rayknit.stereo.inference import shift
from rayknit.stereo.inference.calibration import Calibration, kinds, of_events, probability
from rayknit.stereo.inference.guard import Guard
from rayknit.stereo.inference.migration import OLD_FEATURES, current_header, current_moments
from rayknit.stereo.networks import NETWORKS
from rayknit.stereo.networks.base import Network
from rayknit.stereo.networks.settings import Settings

log = logging.getLogger(__name__)

SHIPPED = Path(__file__).parents[1] / "models"
_MOST_LISTED = 8


@dataclass(frozen=True, eq=False, repr=False)
class Model(Summarised):
    """A network with all that is needed to apply it safely.

    Attributes
    ----------
    calibrations
        For each of the `calibration.kinds` of event.
    training_showers
        The sorted fingerprints of all showers in the training files, and in those of any model
        that the training started from.
    image_moments
        The `shift.moments` of the training images, of gamma rays and of protons.
    provenance
        The version, settings, seed and inputs of the training, its course, and the figures of
        the validation showers.
    path, sha256
        Of the file that the model was read from.
    allow_mismatch
        Whether to go on with events that do not fit the training: see `load_model`.
    subarray
        The telescopes that it is applied to: see `using`.
    """

    network: Network
    settings: Settings
    training_range: TrainingRange
    calibrations: dict[str, Calibration]
    training_showers: np.ndarray
    image_moments: np.ndarray
    provenance: dict[str, Any] = field(default_factory=dict)
    path: Path | None = None
    sha256: str | None = None
    allow_mismatch: bool = False
    subarray: Subarray = field(default_factory=Subarray)

    @property
    def name(self) -> str | None:
        """The shipped name, or the name of the model's file."""
        if self.path is None:
            return None
        return self.path.stem if self.path.parent == SHIPPED else self.path.name

    @property
    def features(self) -> tuple[str, ...]:
        """The image parameters that the model reads."""
        return self.network.inputs.columns

    @property
    def cleaning(self) -> Cleaning | None:
        """What `EventFile.read` needs to give events the pixels that the model reads, if any."""
        return self.training_range.cleaning

    def using(
        self,
        telescopes: Telescopes | None = None,
        min_telescopes: int | None = None,
        efficiency: Efficiency | None = None,
    ) -> "Model":
        """Return the model for some telescopes. What is not given stays as it is.

        Parameters
        ----------
        telescopes
            The ids of those that take part, as numbers or as text such as ``"1-4,19"``. At first
            those chosen in training, or else all.
        min_telescopes
            The number of good images that an event needs. At first that given in training, or
            else two, and one for a single telescope.
        efficiency
            The light that the telescopes collect, as a share of the simulation's: one number, a
            mapping from ids to numbers, or text such as ``"0.9,1-4=0.8"``.
        """
        subarray = self.subarray.changed(telescopes, min_telescopes, efficiency)
        if subarray.min_telescopes:
            self._check_least(subarray.min_telescopes)
        return replace(self, subarray=subarray)

    def _check_least(self, least: int) -> None:
        if least < (known := self.settings.min_telescopes or self.network.least_images):
            raise InputError(
                f"The model was trained on events with {known} good images or more, and knows "
                f"none with {least}."
            )

    def guard(self, name: str = "") -> Guard:
        """Return what refuses a file's events, batch by batch, unless they fit this model."""
        trained = self.training_range, self.image_moments
        return Guard(*trained, self.allow_mismatch, name, self.subarray)

    def encode(self, events: Events) -> Encoding:
        """Build the graphs of some events, and refuse events that do not fit the model."""
        self._check_least(self.subarray.least(events.array))
        if not self.allow_mismatch:
            self.guard().add(events)
        unlabelled = replace(events, truth=None)
        return encode(unlabelled, self.network.inputs, self.training_range, self.subarray)

    def predict(self, events: Events, encoding: Encoding | None = None) -> Prediction:
        """Reconstruct each event with enough good images. Pass its `encoding` if you have it."""
        encoding = encoding or self.encode(events)
        prediction = Prediction.empty(events)
        if len(graphs := encoding.graphs) == 0:
            return prediction
        # The network knows nothing of other air masses, so it is told the nearest known one.
        known = graphs.log_air_mass.clamp(*np.log(self.training_range.air_mass))
        estimates = self.network.estimate(replace(graphs, log_air_mass=known))
        for kind, chosen in kinds(graphs).items():
            if chosen.any():
                found = of_events(estimates, chosen)
                found["log_energy"] -= np.log(encoding.efficiency[chosen])
                columns = self._event_columns(found, encoding.frames[chosen], kind)
                valid = np.isfinite(
                    columns["alt_deg"] + columns["energy_tev"] + columns["gammaness"]
                )
                rows = np.flatnonzero(encoding.events)[chosen][valid]
                prediction.is_valid[rows] = True
                for name, values in columns.items():
                    getattr(prediction, name)[rows] = values[valid]
        prediction.image_used[:] = encoding.images & prediction.is_valid[events.event]
        if "image_source" in estimates:
            node_frames = encoding.frames.repeat(graphs.sizes.numpy(), axis=0)
            offsets = estimates["image_source"].double().numpy()
            sources = frames.alt_az(frames.directions(node_frames, offsets))
            prediction.image_source_deg[encoding.images] = np.stack(sources, axis=1)
            prediction.image_weight[encoding.images] = estimates["image_weight"].numpy()
        if "pixel_weight" in estimates and events.pixels:
            read = encoding.images.repeat(events.pixels.counts)
            prediction.pixel_weight[read] = estimates["pixel_weight"].numpy()
        return prediction

    def _event_columns(
        self, found: dict[str, np.ndarray], frame: np.ndarray, kind: str
    ) -> dict[str, Any]:
        scales = self.calibrations[kind]
        direction = frames.directions(frame, found["source"])
        alt, az = frames.alt_az(direction)
        energy = np.exp(found["log_energy"])
        gammaness = probability(scales.logit_slope * found["logit"] + scales.logit_offset)
        columns = {"alt_deg": alt, "az_deg": az, "energy_tev": energy, "gammaness": gammaness}
        if "source_covariance" not in found:
            return columns
        tangents = frame[:, :2].mT
        to_sky = frames.frame_at(alt, az)[:, :2] @ tangents
        to_sky /= np.linalg.norm(direction, axis=1)[:, None, None]
        on_sky = {"source_covariance": to_sky @ found["source_covariance"] @ to_sky.mT}
        if kind != "stereo":
            other = np.column_stack(frames.alt_az(frames.directions(frame, found["other_source"])))
            columns["other_source_deg"] = np.where(
                np.isinf(found["side_logit"])[:, None], np.nan, other
            )
            on_sky["other_covariance"] = to_sky @ found["other_covariance"] @ to_sky.mT
            on_sky |= {
                x: np.einsum("nij,nj->ni", to_sky, found[x]) for x in ("source", "other_source")
            }
        regions = scales.regions(found | on_sky, kind)
        # The core slides from the tilted plane to the ground along the shower's axis.
        slope = direction[:, :2] / direction[:, 2:]
        to_ground = LENGTH_UNIT_M * (tangents[:, :2] - slope[:, :, None] * tangents[:, 2:])
        core_variance = np.einsum("nii->ni", to_ground @ found["core_covariance"] @ to_ground.mT)
        height = LENGTH_UNIT_M / np.radians(found["inverse_depth"]) * direction[:, 2]
        site_m = self.training_range.site.altitude_m
        return columns | {
            "direction_covariance_deg2": regions["covariance"],
            "ang_distance_uncert_deg": regions["radius"],
            "side_probability": regions["side_probability"],
            "energy_uncert_tev": scales.energy * found["log_energy_scale"] * energy,
            "core_m": np.einsum("nij,nj->ni", to_ground, found["core"]),
            "core_uncert_m": scales.core * np.sqrt(core_variance),
            "h_max_m": height + (np.nan if site_m is None else site_m),
        }

    def shifts(self, moments: np.ndarray) -> list[shift.Shift]:
        """Compare the `shift.moments` of some images with those of the training images."""
        return shift.shifts(moments, self.image_moments, self.training_range.types)

    def save(self, path: PathLike) -> None:
        """Write the model as one safetensors file."""
        tensors = {f"network.{name}": value for name, value in self.network.state_dict().items()}
        tensors["training_showers"] = torch.from_numpy(self.training_showers.view(np.int64))
        tensors["image_moments"] = torch.from_numpy(self.image_moments)
        header = {
            "network": self.network.name,
            "architecture": self.settings,
            "features": {"columns": self.features, "inputs": list(self.network.inputs.features)},
            "preprocessing": {"calibrations": self.calibrations, "monitored": shift.MONITORED},
            "training_range": self.training_range,
            "provenance": self.provenance,
        }
        save_model(path, "stereo", tensors, header)

    def summary(self) -> tuple[str, dict[str, str]]:
        settings, known = self.settings, self.training_range
        n_weights = sum(weight.numel() for weight in self.network.parameters())
        azimuths = [f"{az}°" for az in sorted({round(az) for _, az in known.pointings_deg})]
        if len(azimuths) > _MOST_LISTED:
            azimuths = [f"{len(azimuths)} from {azimuths[0]} to {azimuths[-1]}"]
        lines = {
            "network": f"{settings.layers} layers of width {settings.width}, {n_weights:,} weights",
            "telescopes": "; ".join(map(str, known.types)),
            "zenith angle": known.zenith,
            "azimuth": ", ".join(azimuths) or "not recorded",
            "gamma-ray energies": "{:.3g} to {:.3g} TeV".format(*known.energy_tev),
        }
        if (chosen := self.subarray) != Subarray():
            ids = describe_telescopes(chosen.telescopes) if chosen.telescopes else "all"
            least = (
                f", with {enough_images(chosen.min_telescopes)}" if chosen.min_telescopes else ""
            )
            lines["subarray"] = f"telescopes {ids}{least}"
        if earlier := self.provenance.get("started_from"):
            lines["started from"] = earlier["name"] or "a model that was not saved"
        if figures := self.provenance.get("validation"):
            lines["validation"] = (
                "68% angle {angle_deg:.3f}°, 68% energy error {energy_error:.3f}, "
                "{proton_share:.1%} of protons pass "
                "({n_gammas:,} gamma rays, {n_protons:,} protons)".format(**figures)
            )
        return f"Stereo model, preset {settings.preset}", lines


def _empty_network(header: dict[str, Any], settings: Settings) -> Network:
    """Build the network that a file names, on the features that it names."""
    name = header["network"]
    if (kind := {kind.name: kind for kind in NETWORKS}.get(name)) is None:
        raise ValueError(f"it needs the network '{name}'")
    latest, stored = kind.latest_inputs, header["features"]
    formulas = {**latest.features, **OLD_FEATURES}
    if unknown := {*stored["inputs"], *stored["columns"]} - {*formulas, *latest.columns}:
        raise ValueError(f"it needs the features {', '.join(sorted(unknown))}")
    features = {name: formulas[name] for name in stored["inputs"]}
    inputs = replace(latest, columns=tuple(stored["columns"]), features=features)
    with torch.device("meta"):
        return kind(inputs, settings.width, settings.layers, settings.dropout)


def shipped_file(digest: str) -> Path | None:
    """Return the shipped model with this hash. A later release can give its name to another."""
    return next((path for path in SHIPPED.glob("*.safetensors") if sha256(path) == digest), None)


def load_model(
    name_or_path: PathLike,
    device: str | torch.device | None = None,
    *,
    allow_mismatch: bool = False,
) -> Model:
    """Read a model from its file, or a shipped one by its name. Nothing is unpickled.

    Parameters
    ----------
    device
        Where the network runs. By default the GPU, where there is one.
    allow_mismatch
        Go on with a pointing, a site or images that do not fit the training, which are otherwise
        refused. The results may then be wrong.
    """
    path = find_model(name_or_path, SHIPPED)
    file, target = read_model(path, "stereo"), choose_device(device)
    try:
        header, tensors = current_header(file), dict(file.tensors)
        settings = from_dict(Settings, header["architecture"])
        network = _empty_network(header, settings)
        showers = tensors.pop("training_showers").numpy().view(np.uint64)
        moments = current_moments(tensors.pop("image_moments").numpy())
        weights = {name.removeprefix("network."): value for name, value in tensors.items()}
        network.load_state_dict(weights, assign=True)
        known = from_dict(TrainingRange, header["training_range"])
        factors = header["preprocessing"]["calibrations"]
        calibrations = {kind: from_dict(Calibration, values) for kind, values in factors.items()}
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(
            f"{path} is not a stereo model that this rayknit can use: {cause}"
        ) from None
    if not known.pointings_deg:
        log.warning(
            "%s does not record its azimuth, so another one cannot be refused. Train it again, or "
            "use it only at the azimuth of its training files.",
            path.name,
        )
    subarray = settings.subarray()
    learnt = network.to(target).eval(), settings, known, calibrations, showers, moments
    return Model(*learnt, header["provenance"], path, file.sha256, allow_mismatch, subarray)
