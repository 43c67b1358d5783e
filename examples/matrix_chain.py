"""Multiply long chains of matrices, where the order of the factors matters.

    roundel run -n 4 examples/matrix_chain.py

Each chain is a sequence of rotations. Every rank multiplies its own stretch of all the chains.
A reduce_scatter with `np.matmul` joins the stretches in rank order, and leaves each rank with
its share of the finished products.
"""

from functools import reduce

import numpy as np

import roundel

CHAINS_PER_RANK = 8
STEPS_PER_RANK = 100
DIMENSIONS = 6


def stretch(rank, chain):
    """The rotations of one chain that one rank holds."""
    noise = np.random.default_rng([rank, chain]).normal(size=(STEPS_PER_RANK, *[DIMENSIONS] * 2))
    return np.linalg.qr(noise).Q


def main(comm):
    chains = np.arange(CHAINS_PER_RANK * comm.size)
    stretches = np.stack([reduce(np.matmul, stretch(comm.rank, chain)) for chain in chains])
    products = comm.reduce_scatter(stretches, op=np.matmul)

    for chain, product in zip(np.split(chains, comm.size)[comm.rank], products, strict=True):
        factors = np.concatenate([stretch(rank, chain) for rank in range(comm.size)])
        np.testing.assert_allclose(product, reduce(np.matmul, factors), atol=1e-10)
    checked = comm.reduce(len(products))
    if comm.rank == 0:
        print(
            f"{checked} products of {STEPS_PER_RANK * comm.size} matrices each "
            f"on {comm.size} ranks: as NumPy's, from left to right"
        )


if __name__ == "__main__":
    main(roundel.world())
