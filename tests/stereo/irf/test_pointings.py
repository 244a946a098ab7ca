"""What a grid of pointings covers, and the weights of its nodes."""

import numpy as np
import pytest

from rayknit.errors import InputError
from rayknit.stereo.events.site import Site
from rayknit.stereo.irf.pointings import Pointings, log_air_mass, mean_pointing

LA_PALMA = Site(field=(np.cos(0.663), 0, -np.sin(0.663)), field_ut=38.7)
BOX = [(20, 70), (20, 120), (35, 70), (35, 120)]
ACROSS_NORTH = [(20, 340), (20, 20), (35, -20), (35, 20)]
AROUND_ZENITH = [(z, az) for z in (8, 20) for az in (0, 90, 180, 270)]
NORTH_AND_SOUTH = [(z, az) for z in (20, 40, 60) for az in (0, 180)]
LINE = [(20, 0), (33, 0), (46, 0), (52, 0)]


def alt_az(places):
    return np.array(places, float) * [-1, 1] + [90, 0]


def grid(places, site=LA_PALMA):
    return Pointings(alt_az(places), site)


@pytest.mark.parametrize(
    ("nodes", "inside", "outside"),
    [
        ([(20, 0)], [(20, 0), (22, 5), (18, 355)], [(25, 0), (12, 0), (20, 30), (20, 180)]),
        ([(0, 0)], [(0, 200), (5, 90)], [(15, 0)]),
        ([(20, 0), (40, 0)], [(20, 360), (31, 357), (40, 4)], [(43, 0), (30, 40), (30, 180)]),
        ([(30, 70), (30, 120)], [(30, 95)], [(26, 95), (34, 95), (30, 140), (30, 275)]),
        (LINE, [(49, 359.5), (25, 2)], [(49, 20), (55, 0)]),
        (BOX, [(27, 98), (35, 95), (20, 95)], [(27, 262), (27, 50), (38, 95), (10, 95)]),
        (ACROSS_NORTH, [(27, 0), (27, 359), (34, 10)], [(27, 180), (27, 45)]),
        (AROUND_ZENITH, [(0, 0), (3, 222), (15, 315)], [(25, 0)]),
        ([(40, az) for az in (0, 90, 180, 270)], [(40, 45)], [(0, 0), (30, 45)]),
        (NORTH_AND_SOUTH, [(30, 90), (55, 250), (20, 10)], [(10, 90), (62, 0)]),
        ([(40, 90), (40, 270)], [(40, 92)], [(40, 180)]),
    ],
)
def test_a_grid_covers_what_lies_between_its_nodes_and_no_more(nodes, inside, outside):
    for place in alt_az(inside):
        grid(nodes).check(place, place[None])
    for place in alt_az(outside):
        with pytest.raises(InputError, match="are not extrapolated"):
            grid(nodes).check(place, place[None])


@pytest.mark.parametrize("nodes", [BOX, ACROSS_NORTH, AROUND_ZENITH, NORTH_AND_SOUTH, LINE])
def test_weights_give_each_node_itself_and_between_them_the_air_mass(nodes):
    pointings, generator = grid(nodes), np.random.default_rng(0)
    places = pointings.nodes_deg
    assert [pointings.weights(place) for place in places] == pytest.approx(np.eye(len(nodes)))
    for shares in generator.dirichlet(np.full(len(nodes), 0.3), 30):
        weights = pointings.weights(place := mean_pointing(places, shares))
        assert weights.min() >= 0 and weights.sum() == pytest.approx(1)
        assert weights @ log_air_mass(places) == pytest.approx(log_air_mass(place), abs=0.002)


def test_weights_on_a_line_are_linear_and_all_corners_of_a_box_count():
    depth = log_air_mass(alt_az([(46, 0), (49, 0), (52, 0)]))
    share = (depth[1] - depth[0]) / (depth[2] - depth[0])
    found = grid(LINE).weights(np.array([41.0, 0]))
    assert found == pytest.approx([0, 0, 1 - share, share], abs=0.02)
    centre = mean_pointing(alt_az(BOX), None)
    assert grid(BOX).weights(centre) == pytest.approx([0.25] * 4, abs=0.1)


@pytest.mark.parametrize("site", [LA_PALMA, Site()])
def test_weights_pass_north_without_a_jump(site):
    pointings = grid(ACROSS_NORTH, site)
    sweep = np.array([pointings.weights(np.array([63, az % 360])) for az in np.arange(-20, 20.1)])
    assert abs(np.diff(sweep, axis=0)).max() < 0.04
    assert sweep[[0, 20, 40]] @ [0, 1, 0, 1] == pytest.approx([0, 0.5, 1], abs=0.03)


def test_between_north_and_south_the_field_decides():
    """At 60° in the east the field across the axis is as strong as in the north."""
    assert grid(NORTH_AND_SOUTH).weights(np.array([30.0, 90]))[4] > 0.9


def test_a_track_is_refused_if_only_its_end_leaves_the_grid():
    track = alt_az([(z, 95) for z in np.linspace(25, 41, 50)])
    with pytest.raises(InputError, match=r"41\.0°.*20° to 35° zenith angle and 70° to 120° az"):
        grid(BOX).check(mean_pointing(track, None), track)
    across = mean_pointing(alt_az([(30, 358), (30, 4)]), np.array([2, 1]))
    assert (across[0], (across[1] + 1) % 360) == pytest.approx((60, 1), abs=0.01)
