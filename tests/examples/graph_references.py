"""Prints a power-law graph and SciPy's answers for it, for graphs_test.cpp. A line is a name and then numbers."""

import os
import sys

try:
    import numpy as np
    from scipy import sparse
    from scipy.sparse import csgraph
except ImportError:
    # Whoever sets TEGULA_TEST_PYTHON, as CI does, expects every test to run.
    sys.exit(1 if os.environ.get("TEGULA_TEST_PYTHON") else 77)

NODES, DRAWS, DAMPING = 3000, 20000, 0.85


def main() -> None:
    random = np.random.default_rng(1)
    # A node's expected degree falls as its position to the power -4/5. The two ends of an edge have their own hubs.
    sources, targets = (random.permutation(NODES)[(NODES * random.random(DRAWS) ** 5).astype(int)] for _ in range(2))
    outgoing = sparse.csr_array((np.ones(DRAWS), (sources, targets)), shape=(NODES, NODES)).sign()
    links = outgoing.sum(1)
    rank = np.full(NODES, 1 / NODES)
    for _ in range(200):
        followed = outgoing.T @ (rank / np.maximum(links, 1)) + rank[links == 0].sum() / NODES
        rank = DAMPING * followed + (1 - DAMPING) / NODES
    source = links.argmax()
    depths = np.nan_to_num(csgraph.shortest_path(outgoing, unweighted=True, indices=source), posinf=-1)
    edges = outgoing.tocoo()
    for name, numbers in dict(sources=edges.row, targets=edges.col, source=[source], depths=depths, rank=rank).items():
        print(name, *numbers)


if __name__ == "__main__":
    main()
