"""Fits the weights in src/cuda/tile_costs.cc to the output of time_tiles, and shows what each case loses to the best.

Usage: python tools/fit_tile_costs.py TIMES.tsv...   (needs SciPy)
"""

import sys
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

LATENCY_TERMS = 13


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
                layers[case, step].append(Timing(int(rank), family, float(time), [float(term) for term in terms]))
    return layers


def microseconds(terms: np.ndarray, weights: np.ndarray) -> np.ndarray:
    parts = terms * weights
    return parts[..., :LATENCY_TERMS].sum(-1) + np.cbrt((parts[..., LATENCY_TERMS:] ** 3).sum(-1) + 1e-12)


def fit(layers: Layers, families: list[str]) -> np.ndarray:
    """The weights, by family. An error that all of a step's tiles share counts little, and so do slow tiles."""
    timings = [timing for each in layers.values() for timing in each]
    layer = np.repeat(np.arange(len(layers)), [len(each) for each in layers.values()])
    family = np.array([families.index(timing.family) for timing in timings])
    terms, times = np.array([timing.terms for timing in timings]), np.array([timing.microseconds for timing in timings])
    best = np.array([min(timing.microseconds for timing in each) for each in layers.values()])[layer]
    emphasis = (best / times) ** 2 * best**0.15
    unit = np.array([(terms / times[:, None])[family == i].max(0) for i in range(len(families))]) + 1e-30

    def errors(scaled: np.ndarray) -> np.ndarray:
        error = np.log(microseconds(terms, (scaled.reshape(unit.shape) / unit)[family]) / times)
        return emphasis * (error - 0.8 * (np.bincount(layer, emphasis * error) / np.bincount(layer, emphasis))[layer])

    scaled = least_squares(errors, np.full(unit.size, 0.3), bounds=(0, 2), max_nfev=40).x.reshape(unit.shape)
    return np.where((scaled > 1e-3) & (unit > 1e-20), scaled / unit, 0)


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
    weights = dict(zip(families, fit(layers, families), strict=True))
    for family, values in weights.items():
        print(f"{family}: {{{', '.join(f'{value:.3g}' for value in values)}}}")
    print_losses(layers, weights)


if __name__ == "__main__":
    main()
