"""Networks: `python benchmarks/networks.py scoreboard`, `sites` or `sizes`. It needs NetworkX."""

import sys
import time

import jax
import networkx as nx
import numpy as np
import psutil
from timing import compared, show, timed

import chaosjax as cx
from chaosjax.analysis.networks import pinned_growth

LOGISTIC = cx.systems.Logistic()


def random_network(nodes):
    return cx.Network(LOGISTIC, nx.fast_gnp_random_graph(nodes, 6 / nodes, seed=2), 0.1)


def scoreboard():
    """Mean steps to capture 0.75 on every node. `tol` is the bound, and 0.01 for two sites."""
    paper, strong = cx.systems.PaperNetwork(), cx.systems.PaperNetwork(coupling=0.6)
    ring, large = cx.Network(LOGISTIC, nx.cycle_graph(100), 0.1), random_network(10_000)
    pinned = cx.Kick(0.05, components=cx.choose_sites(strong, 2))
    recorded = {
        "source": cx.trajectory(paper, steps=2500, discard=500),
        "graph": paper.graph.matrix(),
    }
    rows = [
        ("the paper's", paper, cx.Kick(0.02), 20_000, {}),
        ("the paper's, from 2,500 samples", paper, cx.Kick(0.02), 20_000, recorded),
        ("ring of 100", ring, cx.Kick(0.02), 2000, {}),
        ("random graph of 10,000", large, cx.Kick(0.02), 200, {}),
        ("random graph of 10,000", large, cx.Kick(0.01), 200, {}),
        ("the paper's, coupling 0.6", strong, pinned, 20_000, {}),
        ("the paper's", paper, cx.Kick(0.01), 20_000, {}),
        ("ring of 100", ring, cx.Kick(0.01), 2000, {}),
    ]
    for name, network, kick, count, given in rows:
        began = time.perf_counter()
        controller = cx.design(**{"source": network} | given, goal=0.75, actuator=kick)
        seconds = round(time.perf_counter() - began)
        starts = cx.sample_attractor(network, count, key=jax.random.key(7))
        tol = 0.01 if kick.components else kick.bound
        s = cx.simulate(network, controller, starts, steps=400, tol=tol).summary()
        row = {"network": name, "actuator": kick, "starts": count, "held": f"{s['held']:.2%}"}
        yield row | {"mean capture": round(s["capture_mean"], 1), "design, s": seconds}


def sites():
    """What the coupling leaves of the slowest deviation in a step, with a fifth of nodes held."""
    graphs = {
        "power-law clusters": nx.powerlaw_cluster_graph(1000, 3, 0.4, seed=3),
        "random regular": nx.random_regular_graph(5, 1000, seed=3),
        "caves": nx.relaxed_caveman_graph(100, 10, 0.1, seed=3),
        "hexagonal lattice": nx.hexagonal_lattice_graph(21, 21),
        "directed, five edges in": nx.random_k_out_graph(1000, 5, 5, seed=3).reverse(),
    }
    for name, graph in graphs.items():
        network, rng = cx.Network(LOGISTIC, graph, 0.8), np.random.default_rng(0)
        count, degrees = network.nodes // 5, np.array([degree for _, degree in graph.degree])
        chance = [pinned_growth(network, rng.permutation(network.nodes)[:count]) for _ in range(9)]
        yield {
            "graph": name,
            "choose_sites": pinned_growth(network, cx.choose_sites(network, count)),
            "highest degree": pinned_growth(network, np.argsort(-degrees)[:count]),
            "random, median of 9": np.median(chance),
        }


def numpy_policy(controller, starts, steps):
    """The same policy and network, in NumPy and SciPy, over a batch at once."""
    controller = controller.inner
    mean, eps = controller.network.graph.matrix(), float(controller.network.coupling)
    table, grid = np.asarray(controller.value.values), controller.value.partition
    bound, offset = controller.limits.max(), controller.offsets.item()

    def image(z):
        return 4 * z * (1 - z)

    def score(z, pull):
        following = (1 - eps) * image(z) + pull
        distance = np.abs(following - 0.75) / bound
        cells = np.clip(((following - grid.low) * grid.density).astype(int), 0, len(table) - 1)
        return np.where(distance < 1, distance / 2, 0.5 + table[cells])

    s = np.array(starts).T
    for _ in range(steps):
        z = np.where(np.abs(s - 0.75) <= bound, 0.75, s)
        for _ in range(2):
            pull = mean @ image(z)
            z = np.clip(s + np.clip(0.75 - s - offset * (pull - 0.75), -bound, bound), 0, 1)
            pull *= eps
            least = score(z, pull)
            for u in controller.controls:
                trial = np.clip(s + u, 0, 1)
                rated = score(trial, pull)
                z, least = np.where(rated < least, trial, z), np.minimum(rated, least)
        free = image(z)
        s = free + eps * (mean @ free - free)
    return s.T


def _timings(nodes, count):
    """Over the first six steps, in which no start is captured and every node plans."""
    network = random_network(nodes)
    began = time.perf_counter()
    controller = cx.design(network, 0.75, cx.Kick(0.02))
    seconds = time.perf_counter() - began
    starts = np.asarray(cx.sample_attractor(network, count))

    def ours():
        return cx.simulate(network, controller, starts, steps=6, tol=0.02, dwell=1).final

    def theirs():
        return np.vstack(
            [numpy_policy(controller, part, 6) for part in np.split(starts, count // 4)]
        )

    timings = timed(ours, 6 * count), timed(theirs, 6 * count, 3)
    assert np.mean(np.abs(ours() - theirs()) < 1e-6) > 0.99
    return *timings, seconds


def row_e():
    ours, theirs, _ = _timings(10_000, 64)
    yield compared("E  network of 10,000", ours, "NumPy and SciPy", theirs, 5)


def sizes():
    """Random graphs of mean degree 6. Memory is the whole process's, after the runs."""
    for nodes in (1000, 10_000, 100_000):
        ours, theirs, seconds = _timings(nodes, 800_000 // nodes)
        row = {
            "nodes": nodes,
            "design, s": round(seconds),
            "ns a node and step": 1e9 / ours.rate / nodes,
        }
        memory = psutil.Process().memory_info().rss
        yield row | {"against NumPy": ours.rate / theirs.rate, "memory, GB": round(memory / 1e9, 2)}


if __name__ == "__main__":
    study = {study.__name__: study for study in (scoreboard, sites, sizes)}[sys.argv[1]]
    show(list(study()), study.__doc__)
