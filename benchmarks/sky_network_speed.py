"""The speed of the sky networks, beside PyTorch Geometric at its best settings."""

import copy
from functools import partial
from itertools import pairwise, product

import cyclopts
import torch
from pyg_peer import Peer
from timing import print_row, seconds

from rayknit import sky
from rayknit.core.parallel import piece_generator
from rayknit.sky.inference.significance import NullSampler

# For each network: the peer's batches in scoring, the skies that are scored, and a training batch.
SIZES = {
    "cpu": {"paper-gcn": ((1, 2, 4), 40, 60), "paper-dgcnn": ((1, 2), 6, 12)},
    "cuda": {"paper-gcn": ((256, 1024), 4096, 60)},
}
OTHERS, NULL_SKIES = ("default", "tracks", "population"), 400_000


def flop(network, n_events):
    """Count the matrix products of one sky, with the first layer of a block computed per node."""
    widths, k = network.settings.widths, network.settings.neighbours
    return sum(4 * n_events * width * (n_in + k * width) for n_in, width in pairwise([4, *widths]))


def matrix_rate(device):
    """Return the best rate of single-precision matrix products, in FLOP/s."""
    size = 1024 if device == "cpu" else 8192
    a = torch.randn(size, size, device=device)
    products = [lambda: a @ a]
    if device == "cpu":
        products.append(lambda: torch.nn.functional.linear(a.to_mkldnn(), a.to_mkldnn()))
    return 2 * size**3 / min(seconds(work, 9, device) for work in products)


def peer_scoring(model, skies, batch_sizes, modes):
    """Try the peer's settings, and return a description of the best with its time per sky."""
    expected, times = model.evaluate(skies, sky.get_exposure("uniform")), {}
    for mode, size in product(modes, batch_sizes):
        peer = Peer(model.network, compiled=mode == "compiled", folded=True)

        def score(peer=peer, size=size):
            with torch.no_grad():
                return torch.cat([peer(skies[at : at + size]) for at in range(0, len(skies), size)])

        # TF32 changes some of the peer's neighbours, and its scores by a median 0.04.
        allowed = 0.02 if model.device.type == "cpu" else 0.1
        assert (score() - expected).abs().median() < allowed, "the peer computes something else"
        times[f"PyG, {mode}, batch {size}"] = seconds(score, 5, model.device) / len(skies)
        torch.compiler.reset()
    return min(times.items(), key=lambda item: item[1])


def training(network, skies, *arguments):
    """Return the time per sky of a step of training."""
    device = skies.directions.device
    optimiser = torch.optim.Adam(network.train().parameters(), fused=True)
    labels = (torch.arange(len(skies), device=device) % 2).float()

    def step():
        optimiser.zero_grad()
        logits = network(skies, *arguments)
        torch.nn.functional.binary_cross_entropy_with_logits(logits, labels).backward()
        optimiser.step()

    return seconds(step, 3 if device.type == "cpu" else 30, device) / len(skies)


def main(*, device: str = "cpu", n_events: int = 1000, compiled: bool = True):
    """Time scoring and training, neighbour search included. On a GPU, time null skies too.

    Parameters
    ----------
    device
        cpu, on one thread, or cuda.
    compiled
        Let the peer try torch.compile.
    """
    scenario, rate = sky.SingleSource(n_events, 0), matrix_rate(device)
    modes = ("eager", "compiled")[: 1 + compiled]
    draw = partial(scenario.draw, generator=piece_generator(1, device=device))
    print(f"Times per sky. The share is that of {rate / 1e9:,.0f} GFLOP/s, in matrix products.")

    def scoring(model, n_skies):
        return (
            seconds(partial(model.evaluate, draw(n_skies), scenario.exposure), 5, device) / n_skies
        )

    for name, (batch_sizes, n_skies, batch_size) in SIZES[device].items():
        model = sky.load_model(name, device)
        least = flop(model.network, n_events) / rate
        peer = peer_scoring(model, draw(n_skies), batch_sizes, modes)
        ours = scoring(model, 4 * n_skies)
        print_row(f"Score, {name}", ours, *peer, f"{least / ours:.0%}")
        for other in OTHERS if (name, device) == ("paper-gcn", "cpu") else ():
            print_row(f"Score, {other}", scoring(sky.load_model(other, device), 256), *peer, "")
        skies, times = draw(batch_size), {}
        for mode in modes:
            rival = Peer(model.network, compiled=mode == "compiled", folded=False)
            times[f"PyG, {mode}"] = training(rival, skies)
            torch.compiler.reset()
        ours = training(copy.deepcopy(model.network), skies, scenario.exposure)
        peer = min(times.items(), key=lambda item: item[1])
        print_row(f"Train, {name}, batch {batch_size}", ours, *peer, f"{3 * least / ours:.0%}")

    if device != "cpu":
        gcn = sky.load_model("paper-gcn", device)

        def count():
            NullSampler(gcn, scenario.null(), device=device).count(NULL_SKIES)

        print_row("Simulate and score, paper-gcn", seconds(count, 1, device) / NULL_SKIES)


if __name__ == "__main__":
    torch.set_num_threads(1)
    # On a GPU, both sides may multiply in TF32.
    torch.backends.cuda.matmul.allow_tf32 = True
    cyclopts.run(main)
