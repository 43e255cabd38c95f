import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pytest
import scipy.sparse
from support import QUICK_NODES

import chaosjax as cx
from chaosjax.analysis.networks import pinned_growth

LOGISTIC, PAPER = cx.systems.Logistic(), cx.systems.PaperNetwork()
RING = cx.Network(LOGISTIC, nx.cycle_graph(40), 0.1)


def trial(network, controller, tol, count=500):
    return cx.simulate(network, controller, cx.sample_attractor(network, count), steps=150, tol=tol)


def test_a_networkx_edge_carries_influence_from_its_tail_to_its_head():
    graph = nx.DiGraph([("a", "b", {"weight": 3}), ("c", "b"), ("b", "c")])
    graph.add_node("alone")
    mean = [[1, 0, 0, 0], [0.75, 0, 0.25, 0], [0, 1, 0, 0], [0, 0, 0, 1]]
    np.testing.assert_array_equal(cx.Network(LOGISTIC, graph).graph.matrix().toarray(), mean)
    undirected = nx.barabasi_albert_graph(60, 2, seed=0)
    found, expected = (cx.Network(LOGISTIC, g) for g in (undirected, nx.to_numpy_array(undirected)))
    np.testing.assert_allclose(found(found.start), expected(found.start))


def test_a_large_network_stays_sparse_and_has_its_leading_multipliers():
    nodes = 200_000  # A dense matrix would take 320 GB.
    ring = scipy.sparse.diags_array(
        [1.0] * 4, offsets=[1, -1, nodes - 1, 1 - nodes], shape=(nodes, nodes)
    )
    network = cx.Network(LOGISTIC, ring)
    orbit = cx.fixed_point(network, np.full(nodes, 0.7))
    np.testing.assert_allclose(network(orbit.points), 0.75)
    np.testing.assert_allclose(orbit.multipliers, -2, atol=2e-3)


def test_synchronous_multipliers_are_those_of_the_whole_jacobian():
    whole, by_node = (cx.fixed_point(PAPER, guess) for guess in (np.full(6, 0.7), 0.7))
    np.testing.assert_allclose(by_node.multipliers, whole.multipliers)


@pytest.mark.slow
def test_a_synchronous_cycle_is_held_on_isolated_nodes_too():
    cycle = (5 + np.array([[-1], [1]]) * 5**0.5) / 8
    network = cx.Network(LOGISTIC, nx.disjoint_union(nx.cycle_graph(30), nx.empty_graph(10)))
    controller = cx.design(network, cycle, cx.Kick(0.03), planner=QUICK_NODES)
    result = trial(network, controller, 1e-9)
    assert result.held.all() and result.capture_time.max() < 20


@pytest.mark.parametrize("graph", [nx.grid_2d_graph(15, 15), nx.barabasi_albert_graph(300, 2, 0)])
def test_chosen_sites_beat_hubs_and_chance(graph):
    network = cx.Network(LOGISTIC, graph, 0.5)
    hubs = np.argsort([-degree for _, degree in graph.degree])[:40]
    chance = np.random.default_rng(0).permutation(network.nodes)[:40]
    chosen, *others = (
        pinned_growth(network, s) for s in (cx.choose_sites(network, 40), hubs, chance)
    )
    assert chosen < min(others)


def test_sites_that_cannot_hold_the_rest_are_refused():
    with pytest.raises(cx.ChaosError, match=r"cannot stabilise.*sites"):
        cx.design(PAPER, 0.75, cx.Kick(0.05, [0, 1]))
    with pytest.raises(cx.ChaosError, match="These 4 sites cannot hold"):
        cx.design(RING, 0.75, cx.Kick(0.05, cx.choose_sites(RING, 4)))


def test_the_space_time_plot_shows_each_nodes_distance():
    run = cx.simulate(
        RING, cx.NoControl(np.full(40, 0.75)), RING.start, steps=60, tol=1, record=True
    )
    shown = cx.plot.space_time(run, RING, 0.75).images[0].get_array()
    np.testing.assert_allclose(shown, np.abs(run.states[0] - 0.75).T, atol=1e-8)
    plt.close("all")
