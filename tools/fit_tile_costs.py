"""Fits the weights in src/cuda/tile_costs.cc to the output of time_tiles, and shows what each case loses to the best.

Usage: python tools/fit_tile_costs.py TIMES.tsv...   (needs SciPy)
"""

import sys
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

LATENCY_TERMS = 10


class Timing(NamedTuple):
    rank: int
    family: str
    microseconds: float
    terms: list[float]


Layers = dict[tuple[str, str], list[Timing]]


def read(paths: list[str]) -> Layers:
    layers: Layers = defaultdict(list)
    for path in paths:
        with open(path) as lines:
            for case, step, rank, family, _, time, *terms in (line.split("\t") for line in lines):
                layers[f"{path} {case}", step].append(Timing(int(rank), family, float(time), [float(term) for term in terms]))
    return layers


def microseconds(terms: np.ndarray, weights: np.ndarray) -> np.ndarray:
    parts = terms * weights
    return parts[..., :LATENCY_TERMS].sum(-1) + np.cbrt((parts[..., LATENCY_TERMS:] ** 3).sum(-1) + 1e-12)


def fit(layers: Layers, family: str) -> np.ndarray:
    # Tiles near a layer's best count most; the rest need only stay behind.
    rows = [
        (timing, min(other.microseconds for other in timings) / timing.microseconds)
        for timings in layers.values()
        for timing in timings
        if timing.family == family
    ]
    terms = np.array([timing.terms for timing, _ in rows])
    times = np.array([timing.microseconds for timing, _ in rows])
    emphasis = np.array([closeness for _, closeness in rows]) ** 2
    unit = np.maximum((terms / times[:, None]).max(0), 1e-30)
    fitted = least_squares(
        lambda weights: emphasis * np.log(microseconds(terms, weights / unit) / times), np.full(len(unit), 0.5), bounds=(0, 2)
    )
    return np.where((fitted.x > 1e-4) & terms.any(0), fitted.x / unit, 0)


def print_losses(layers: Layers, weights: dict[str, np.ndarray]) -> None:
    totals: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(3))
    for (case, _), timings in layers.items():
        fitted = min(timings, key=lambda timing: float(microseconds(np.array(timing.terms), weights[timing.family])))
        built = min(timings, key=lambda timing: timing.rank)
        totals[case] += [min(timing.microseconds for timing in timings), fitted.microseconds, built.microseconds]
    for case, (best, fitted, built) in totals.items():
        print(f"{case}: best {best:.1f} us, these weights {fitted / best - 1:+.1%}, as built {built / best - 1:+.1%}")


def main() -> None:
    layers = read(sys.argv[1:])
    families = sorted({timing.family for timings in layers.values() for timing in timings})
    weights = {family: fit(layers, family) for family in families}
    for family, values in weights.items():
        print(f"{family}: {{{', '.join(f'{value:.3g}' for value in values)}}}")
    print_losses(layers, weights)


if __name__ == "__main__":
    main()
