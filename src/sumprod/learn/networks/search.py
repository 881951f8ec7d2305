"""Ordering-based search: hill climbing over the orders of the variables, each with the best parents before it."""

import math

import numpy as np

from sumprod.learn.networks.scores import LEAST_GAIN, FamilyScores


def search_order(scores: FamilyScores, rng: np.random.Generator, starts: int, most_work: float) -> list[int]:
    """Return the best order from some random starts, each improved by moving one variable at a time."""
    best_total = -math.inf
    best_order: list[int] = []
    for _ in range(starts):
        order = rng.permutation(len(scores.sizes)).tolist()
        total = 0.0
        gain = math.inf
        while gain > LEAST_GAIN and scores.work < most_work:
            for variable in list(order):
                if scores.work < most_work:
                    order = _moved(scores, order, variable)
            ranks = np.argsort(order).tolist()
            previous_total = total
            total = sum(scores.best(child, ranks)[0] for child in order)
            gain = total - previous_total
        if total > best_total:
            best_total = total
            best_order = order
    return best_order


def _moved(scores: FamilyScores, order: list[int], variable: int) -> list[int]:
    """Return the order with one variable in its best place.

    The variable starts in front, and passes one other variable at a time, which changes only those two families.
    """
    others = [other for other in order if other != variable]
    ranks = np.argsort([variable, *others]).astype(float).tolist()
    variable_score = 0.0
    gains = [0.0]  # by place, over the first
    for other in others:
        may_lose_parent = variable in scores.candidates[other]
        gain = 0.0
        if may_lose_parent:
            gain -= scores.best(other, ranks)[0]
        ranks[variable] = ranks[other] + 0.5
        if may_lose_parent:
            gain += scores.best(other, ranks)[0]
        if other in scores.candidates[variable]:
            gain -= variable_score
            variable_score = scores.best(variable, ranks)[0]
            gain += variable_score
        gains.append(gains[-1] + gain)
    place = int(np.argmax(gains))
    if gains[place] <= gains[order.index(variable)] + LEAST_GAIN:
        return order
    return [*others[:place], variable, *others[place:]]
