"""The learned parts of the geometric network."""

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

from rayknit.nn import PackedGraphs
from rayknit.stereo.networks.geometric.axis_fit import EDGES, N_STATEMENTS, RESIDUALS
from rayknit.stereo.networks.operations import Dense

# Attention scores are limited, so that their exponentials need no shift.
_LARGEST_SCORE = 8
# A new layer's corrections start small, so that the first fits are sane.
_FIRST_CORRECTIONS = 0.05
# An event has about four images, and the logarithm of that is about one.
_TYPICAL_SIZE, _TYPICAL_LOG_SIZE = 4, 1
# Log energies and logits spread over a few units.
_VOTE_UNIT = 2


class Groups:
    """Sums consecutive rows, in groups of these sizes."""

    def __init__(self, sizes: Tensor, n_rows: int) -> None:
        self._rows = torch.arange(n_rows, device=sizes.device)
        self._starts = sizes.cumsum(0) - sizes

    def reduce(self, values: Tensor, how: str = "sum", weights: Tensor | None = None) -> Tensor:
        """Return each group's sum or mean of `values` (n_rows, n)."""
        return embedding_bag(self._rows, values, self._starts, mode=how, per_sample_weights=weights)

    def attend(self, values: Tensor, scores: Tensor) -> Tensor:
        """Average each group's `values` with the softmax of `scores` (n_rows, 1)."""
        weights = scores.clamp(-_LARGEST_SCORE, _LARGEST_SCORE).exp()
        return self.reduce(values, "sum", weights[:, 0]) / self.reduce(weights)


class Topology(PackedGraphs):
    """Packed graphs, with their nodes grouped by event and their edges by receiver."""

    def __init__(self, sizes: Tensor) -> None:
        super().__init__(sizes)
        self.by_event = Groups(sizes, len(self.degrees))
        self.by_receiver = Groups(self.degrees, self.n_edges)


def normalised(state: Tensor) -> Tensor:
    # Given a weight and a bias, PyTorch takes a faster path.
    width = state.size(1)
    return torch.layer_norm(state, [width], state.new_ones(width), state.new_zeros(width))


class Layer(nn.Module):
    """Updates each node from the last fit, from the other nodes, and from the whole event."""

    def __init__(self, width: int, message: int, dropout: float) -> None:
        super().__init__()
        self.feedback = Dense(len(RESIDUALS), width)
        self.own, self.sent = Dense(width, message), Dense(width, message)
        self.shared = Dense(width, message, activated=True)
        self.score = Dense(width, 1)
        self.edge = Dense(len(EDGES), message, bias=False, activated=True)
        self.hidden = Dense(width + 2 * message, width, activated=True)
        self.dropout = nn.Dropout(dropout)
        self.update = Dense(width, width)
        self.statements = Dense(width, N_STATEMENTS)
        with torch.no_grad():
            self.statements.weight *= _FIRST_CORRECTIONS
            self.statements.bias.zero_()

    def forward(
        self, state: Tensor, statements: Tensor, residuals: Tensor, edges: Tensor, graphs: Topology
    ) -> tuple[Tensor, Tensor]:
        """Return the new state, (n_nodes, width), and statements, (14, n_nodes)."""
        state = self.feedback(residuals, state)
        nodes = normalised(state)
        event = graphs.by_event.attend(self.shared(nodes), self.score(nodes))
        messages = graphs.edge_sums(self.own(nodes), self.sent(nodes), slice(None))
        heard = graphs.by_receiver.reduce(self.edge(edges, messages), "mean")
        event = event.index_select(0, graphs.graph_of_node)
        hidden = self.hidden(torch.cat([nodes, heard, event], 1))
        state = self.update(self.dropout(hidden) if self.training else hidden, state)
        return state, statements + self.statements(state).T


class Readout(nn.Module):
    """Gives event-level values. The first also has a weighted mean of the nodes' own estimates."""

    def __init__(self, width: int, n_out: int) -> None:
        super().__init__()
        self.node = Dense(width + len(RESIDUALS), width, activated=True)
        self.vote = Dense(width, 2)
        self.event = Dense(2 * width + 1, width, activated=True)
        self.output = Dense(width, n_out)

    def forward(self, state: Tensor, residuals: Tensor, graphs: Topology) -> Tensor:
        """Return (n_events, n_out)."""
        nodes = self.node(torch.cat([normalised(state), residuals], dim=1))
        score, estimate = self.vote(nodes).split_with_sizes([1, 1], dim=1)
        pooled = [
            graphs.by_event.attend(nodes, score),
            graphs.by_event.reduce(nodes) / _TYPICAL_SIZE,
            graphs.sizes[:, None].log() - _TYPICAL_LOG_SIZE,
        ]
        values = self.output(self.event(torch.cat(pooled, dim=1)))
        values[:, :1].add_(graphs.by_event.attend(estimate, score), alpha=_VOTE_UNIT)
        return values
