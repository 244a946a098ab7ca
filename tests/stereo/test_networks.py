"""What a network brings with it, and the graphs that it is given."""

from contextlib import ExitStack, nullcontext
from dataclasses import replace
from operator import itemgetter
from pathlib import Path
from threading import get_ident
from typing import ClassVar

import numpy as np
import pytest
import torch
from torch import nn

from rayknit import InputError, stereo
from rayknit.learn.modelfile import read_tensors, write_tensors
from rayknit.nn import PackedGraphs, pool
from rayknit.stereo import networks
from rayknit.stereo.events.encoding import Inputs, encode
from rayknit.stereo.events.selection import good_images
from rayknit.stereo.networks import base
from rayknit.stereo.networks.base import Network, class_loss
from rayknit.stereo.networks.geometric import all_sky
from rayknit.stereo.networks.operations import Dense, least_squares
from rayknit.stereo.training.shards import Batches, Shard

GAMMAS, PROTONS = stereo.demo_files("train")
PRESETS = [network.preset for network in networks.NETWORKS]


class MeanOfImages(Network):
    name, preset = "mean-of-images", "mean"
    recipe: ClassVar = {"epochs": 1}
    latest_inputs = Inputs(good_images, ("hillas_width",), {"width": itemgetter("hillas_width")})

    def __init__(self, inputs, width, layers, dropout):
        super().__init__(inputs, width, layers, dropout)
        self.output = nn.Linear(len(inputs.features), 4)

    def forward(self, graphs):
        nodes = self.output(self.standardised(graphs.nodes.features))
        values = pool(nodes, PackedGraphs(graphs.sizes), "mean")
        return {"source": values[:, :2], "log_energy": values[:, 2], "logit": values[:, 3]}

    def loss(self, graphs):
        return class_loss(self(graphs)["logit"], graphs.labels)


@pytest.fixture
def register():
    known = list(networks.NETWORKS)
    yield networks.NETWORKS.append
    networks.NETWORKS[:] = known


@pytest.fixture(scope="module")
def graphs(model, gamma_events):
    """Graphs in which each pixel holds its node's first feature and its own number."""
    plain = encode(gamma_events, model.network.inputs, model.training_range).graphs
    counts = torch.arange(len(plain.nodes.features)) % 4
    owners = plain.nodes.features[:, 0].repeat_interleave(counts)
    pixels = torch.stack([owners, torch.cat([torch.arange(n) for n in counts])], dim=1)
    pixels, neighbours = pixels.repeat(1, 3), torch.zeros(len(pixels), 6, dtype=torch.int16)
    nodes = plain.nodes._replace(n_pixels=counts)
    return replace(plain, nodes=nodes, pixels=pixels, neighbours=neighbours)


def test_a_new_network_is_one_class_and_one_line(register, rayknit, tmp_path, gamma_file):
    register(MeanOfImages)
    out, files = tmp_path / "model", ("--gammas", GAMMAS, "--protons", PROTONS)
    assert rayknit("stereo", "train", *files, "--preset=mean", "--out", out)[0] == 0
    model = stereo.load_model(out, "cpu")
    assert model.features == ("hillas_width",) and model.settings.epochs == 1
    assert stereo.apply(gamma_file, model, tmp_path / "out.h5").n_valid > 1000
    networks.NETWORKS.pop()
    with pytest.raises(InputError, match="mean"):
        stereo.load_model(out)


def test_a_stored_model_outlives_new_features_and_a_new_default(
    register, monkeypatch, model, gamma_events, tmp_path
):
    model.save(tmp_path / "copy")
    kind = type(model.network)
    latest = kind.latest_inputs
    more = {**latest.features, "core_psi": itemgetter("core_psi")}
    extended = {"columns": (*latest.columns, "core_psi"), "features": more}
    for each in kind, networks.network_of("default"):
        monkeypatch.setattr(each, "latest_inputs", replace(latest, **extended))
    assert len(stereo.Settings().new_network().feature_mean) == len(latest.features) + 1
    register(type("Successor", (MeanOfImages,), {"preset": "default"}))
    assert stereo.Settings().new_network().name == "mean-of-images"
    expected = model.predict(gamma_events).energy_tev
    for path in model.path, tmp_path / "copy":
        found = stereo.load_model(path, "cpu").predict(gamma_events).energy_tev
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("section", ["network", "features"])
def test_a_model_of_a_later_release_is_refused_by_name(model, tmp_path, section):
    model.save(tmp_path / "new")
    tensors, header = read_tensors(tmp_path / "new")
    header[section] = {"network": "novelty", "features": {"columns": [], "inputs": ["novelty"]}}[
        section
    ]
    write_tensors(tmp_path / "odd", tensors, header)
    with pytest.raises(InputError, match=f"needs the {section} '?novelty"):
        stereo.load_model(tmp_path / "odd")


@pytest.mark.parametrize("preset", PRESETS)
def test_new_weights_act_at_once(preset, pixel_model, pixel_events):
    used, other = (stereo.Settings(preset, width=32).new_network().eval() for _ in range(2))
    graphs = encode(pixel_events.select(slice(40)), used.inputs, pixel_model.training_range).graphs
    before = used.estimate(graphs)
    used.load_state_dict(other.state_dict())
    torch.testing.assert_close(used.estimate(graphs), other.estimate(graphs))
    for weight in used.parameters():
        weight.data *= 1.1
    for name in ("source", "log_energy", "logit"):
        assert not torch.allclose(other.estimate(graphs)[name], before[name])
        assert not torch.allclose(other.estimate(graphs)[name], used.estimate(graphs)[name])


def test_pixels_stay_with_their_nodes(graphs, tmp_path):
    torch.manual_seed(0)
    tiles = graphs.tiles(500)
    with ExitStack() as stack:
        shard = Shard(tmp_path, stack)
        for tile in tiles:
            shard.append(tile)
        torch.testing.assert_close(shard.read().tensors(), graphs.tensors())
        batch = Batches([shard], 32, 0, lambda same: same).at(3)
    thinned = batch.thinned_at_random(0.5)
    assert len(tiles) > 5 and len(batch) * 2 <= len(thinned.nodes.features) < batch.sizes.sum()
    for part in (
        *tiles,
        batch,
        thinned,
        batch.with_lone_images(0.5),
        graphs.take(torch.tensor([7, 2, 2])),
    ):
        counts = part.nodes.n_pixels
        assert part.sizes.sum() == len(counts)
        assert torch.equal(part.pixels[:, 0], part.nodes.features[:, 0].repeat_interleave(counts))
        assert part.pixels[:, 1].tolist() == [i for count in counts for i in range(count)]


def test_graphs_whose_sizes_disagree_are_refused(model, graphs):
    for wrong in (
        replace(graphs, sizes=graphs.sizes + 1),
        replace(graphs, log_air_mass=graphs.log_air_mass[1:]),
        replace(graphs, nodes=graphs.nodes._replace(foot=graphs.nodes.foot[1:])),
        replace(graphs, pixels=graphs.pixels[1:]),
    ):
        with pytest.raises(InputError, match="sizes do not match"):
            model.network.estimate(wrong)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"preset": "defualt"}, "no preset 'defualt'. Choose from default, pixels, paper"),
        ({"schedule": "cosin"}, "schedule"),
        ({"width": 80.5}, "width"),
        ({"learning_rate": np.nan}, "learning_rate"),
        ({"patience": -1}, "patience"),
        ({"widht": 80}, "Unknown setting 'widht'"),
    ],
)
def test_python_gets_the_checks_of_a_settings_file(values, message):
    with pytest.raises(InputError, match=message):
        stereo.Settings(**values)


def test_settings_start_from_their_preset():
    for name in "paper", "paper-released":
        stored = read_tensors(Path(__file__).parents[1] / f"formats/stereo-{name}-1.safetensors")
        stored = stored[1]["architecture"]
        given = {k: stored[k] for k in ("width", "layers", "epochs", "batch_size", "learning_rate")}
        assert vars(stereo.Settings(preset=name, **given)).items() >= stored.items()
        assert stereo.Settings(name) == stereo.settings_for(name)
    assert stereo.Settings("paper", 32).layers == 5


@pytest.mark.parametrize("width", [None, 16, 24, 128])
def test_the_kernels_give_what_plain_pytorch_gives(model, graphs, width):
    network = model.network
    if width:
        torch.manual_seed(0)
        network = stereo.Settings(width=width, layers=2).new_network().eval()
        network.adapt(graphs.nodes.features.mean(0), graphs.nodes.features.std(0))
    plain = {name: values.detach() for name, values in network(graphs).items()}
    torch.testing.assert_close(network.estimate(graphs), plain, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("activated", [False, True])
@pytest.mark.parametrize(("n_rows", "n_out"), [(203, 48), (3, 14), (9, 17), (8, 1)])
def test_a_dense_layer_equals_a_linear_one_and_refuses_other_sizes(n_rows, n_out, activated):
    torch.manual_seed(0)
    layer, rows = Dense(37, n_out, activated=activated), 20 * torch.randn(37, n_rows).T
    plus = torch.randn(n_rows, n_out)
    expected = (
        nn.functional.linear(rows.double(), layer.weight.double(), layer.bias.double()) + plus
    )
    expected = nn.functional.silu(expected) if activated else expected
    with torch.no_grad():
        torch.testing.assert_close(layer(rows, plus), expected.float(), rtol=1e-5, atol=2e-5)
        for wrong in (rows[:, 1:],), (rows[0],), (rows, plus[1:]), (rows, plus[:, 1:]):
            with pytest.raises(InputError, match="do not have the sizes"):
                layer(*wrong)


@pytest.mark.parametrize("with_gradient", [False, True])
def test_least_squares_equals_numpys_and_refuses_other_sizes(with_gradient):
    torch.manual_seed(0)
    packed, prior = PackedGraphs(torch.tensor([1, 5, 2])), (0.01, 4.0, 1.0)
    equations = torch.randn(2, 4, 8, requires_grad=with_gradient)
    solved = least_squares(equations, packed, prior).detach()
    for found, own in zip(solved, equations.detach().split([1, 5, 2], dim=2), strict=True):
        rows = np.vstack([*own.permute(2, 0, 1).numpy(), np.sqrt(prior)[:, None] * np.eye(3, 4)])
        solution = np.linalg.lstsq(rows[:, :3], rows[:, 3])[0]
        np.testing.assert_allclose(found[:, 3], solution, atol=1e-6, rtol=1e-5)
        np.testing.assert_allclose(found[:, :3], np.linalg.inv(rows[:, :3].T @ rows[:, :3]), 1e-5)
    with pytest.raises(InputError):
        least_squares(equations[..., 1:], packed, prior)


def test_batches_are_as_large_as_the_device_allows(model, graphs, monkeypatch):
    expected, pairs = model.network.estimate(graphs), []
    monkeypatch.setattr(base, "batch_on", lambda *_: nullcontext(300))
    with model.network.register_forward_pre_hook(
        lambda _, given: pairs.append(int(given[0].sizes.square().sum()))
    ):
        found = model.network.estimate(graphs)
    assert max(pairs) <= 300 + graphs.sizes.max() ** 2
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_the_tiles_share_out_the_threads_and_give_the_same_bits(model, graphs, monkeypatch):
    expected, before, threads = model.network.estimate(graphs), torch.get_num_threads(), set()
    monkeypatch.setattr(base, "_CPU_TILE", 300)
    torch.set_num_threads(2)
    try:
        with model.network.register_forward_pre_hook(lambda *_: threads.add(get_ident())):
            found = model.network.estimate(graphs)
        assert len(threads) == torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_an_events_companions_do_not_change_a_bit(model, graphs):
    together = model.network.estimate(graphs.take(torch.arange(60)))
    alone = [model.network.estimate(graphs.take(row)) for row in torch.arange(60).split(1)]
    for name, values in together.items():
        assert torch.equal(torch.cat([event[name] for event in alone]), values)


def test_the_all_sky_network_need_not_learn_the_air_mass(model, gamma_events):
    """A shower that is scaled as the air mass scales it gives the scaled answer, untrained."""
    torch.manual_seed(0)
    network = stereo.Settings(width=16, layers=2).new_network().eval()
    high = encode(gamma_events.select(slice(60)), network.inputs, model.training_range).graphs
    network.adapt(high.nodes.features.mean(0), high.nodes.features.std(0))
    mass, nodes = 1.8, high.nodes
    angle, length = mass**all_sky._ANGLE, mass**all_sky._LENGTH
    powers = torch.tensor([all_sky._FEATURE_POWERS.get(n, 0) for n in network.inputs.features])
    nodes = nodes._replace(
        features=nodes.features + powers * np.log(mass),
        centroid=nodes.centroid * angle,
        foot=nodes.foot * length,
        field=nodes.field / mass,
    )
    low = replace(high, nodes=nodes, exact_log_air_mass=high.exact_log_air_mass + np.log(mass))
    expected = network.estimate(high)
    expected["log_energy"] += all_sky._ENERGY * np.log(mass)
    factors = {"source": angle, "image_source": angle, "source_covariance": angle**2}
    factors |= {"other_source": angle, "other_covariance": angle**2}
    factors |= {"core": length, "core_covariance": length**2, "inverse_depth": angle / length}
    for name, values in network.estimate(low).items():
        scaled = expected[name] * factors.get(name, 1)
        torch.testing.assert_close(values, scaled, rtol=2e-3, atol=1e-3, msg=name)
