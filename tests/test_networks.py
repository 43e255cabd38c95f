import itertools

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pytest
import scipy.sparse

import chaosjax as cx
from chaosjax.analysis.networks import pinned_growth

pytestmark = pytest.mark.usefixtures("few_rounds")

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


def test_each_node_acts_on_its_neighbourhood_alone():
    controller = cx.design(RING, 0.75, cx.Kick(0.02))
    result = trial(RING, controller, 0.02)
    assert result.held.all() and result.capture_time.mean() < 9

    states = np.asarray(cx.sample_attractor(RING, 200))
    changed = np.where(np.arange(40) == 20, 1 - states / 2, states)
    differs = np.any(controller(states) != controller(changed), axis=0)
    assert {19, 20, 21} <= set(np.flatnonzero(differs)) <= set(range(18, 23))

    run = cx.simulate(RING, controller, states[0], steps=60, tol=0.02, record=True)
    shown = cx.plot.space_time(run, RING, 0.75).images[0].get_array()
    np.testing.assert_allclose(shown, np.abs(run.states[0] - 0.75).T, atol=1e-8)
    plt.close("all")


def test_a_synchronous_cycle_is_held_on_isolated_nodes_too():
    cycle = (5 + np.array([[-1], [1]]) * 5**0.5) / 8
    network = cx.Network(LOGISTIC, nx.disjoint_union(nx.cycle_graph(30), nx.empty_graph(10)))
    controller = cx.design(network, cycle, cx.Kick(0.03))
    result = trial(network, controller, 1e-9)
    assert result.held.all() and result.capture_time.max() < 20


def test_the_node_and_the_coupling_are_learned_from_a_recording():
    series = cx.trajectory(PAPER, steps=2500, discard=100)
    controller = cx.design(series, 0.75, cx.Kick(0.02), graph=PAPER.graph.matrix())
    assert controller.network.coupling == pytest.approx(0.1, abs=1e-4)
    result = trial(PAPER, controller, 0.02, 250)
    assert result.held.all() and result.capture_time.mean() < 5.5


def test_chosen_sites_are_the_best_pair_and_hold_a_strongly_coupled_network():
    strong = cx.systems.PaperNetwork(coupling=0.6)
    sites = cx.choose_sites(strong, 2)
    best = min(pinned_growth(strong, pair) for pair in itertools.combinations(range(6), 2))
    assert pinned_growth(strong, sites) == pytest.approx(best)
    result = trial(strong, cx.design(strong, 0.75, cx.Kick(0.05, sites)), 0.01)
    assert result.held.all() and result.capture_time.mean() < 25

    with pytest.raises(cx.ChaosError, match=r"cannot stabilise.*sites"):
        cx.design(PAPER, 0.75, cx.Kick(0.05, sites))
    with pytest.raises(cx.ChaosError, match="These 4 sites cannot hold"):
        cx.design(RING, 0.75, cx.Kick(0.05, cx.choose_sites(RING, 4)))


@pytest.mark.parametrize("graph", [nx.grid_2d_graph(15, 15), nx.barabasi_albert_graph(300, 2, 0)])
def test_chosen_sites_beat_hubs_and_chance(graph):
    network = cx.Network(LOGISTIC, graph, 0.5)
    hubs = np.argsort([-degree for _, degree in graph.degree])[:40]
    chance = np.random.default_rng(0).permutation(network.nodes)[:40]
    chosen, *others = (
        pinned_growth(network, s) for s in (cx.choose_sites(network, 40), hubs, chance)
    )
    assert chosen < min(others)
