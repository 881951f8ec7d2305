"""A folded circuit as one flat program, for the compiled passes of `tiles`."""

from typing import NamedTuple

import numpy as np

from sumprod.arrays import Flags, Integers, ranges, starts_of
from sumprod.nn.folded.folding import Folding
from sumprod.nn.folded.layers import Dense, Layer, Product


class Program(NamedTuple):
    """Steps, each a sum of terms, each a product of slots. Slots hold the leaves, the weights and then the steps."""

    term_start: Integers  # by step
    operand_start: Integers  # by term
    operand: Integers  # the slots that the terms multiply


def program_of(folding: Folding) -> Program:
    """Return the layers as steps, one for each unit that is worth storing."""
    term_counts = []  # by step
    operand_counts = []  # by term
    operands = []
    for layer in folding.layers:
        slots = _operands_of(layer, folding)
        units, terms, factors = slots.shape
        term_counts.append(np.full(units, terms))
        operand_counts.append(np.full(units * terms, factors))
        operands.append(slots.ravel())
    input_count = folding.leaf_count + folding.weight_count
    return _inline_products(input_count, *map(np.concatenate, (term_counts, operand_counts, operands)))


def _operands_of(layer: Layer, folding: Folding) -> Integers:
    """Return the slots that a layer reads, as units by terms by factors."""
    children = layer.children.numpy()
    children = np.where(children < folding.leaf_count, children, children + folding.weight_count)
    if isinstance(layer, Product):
        return children[:, None]
    if isinstance(layer, Dense):  # all units of a node read its inputs
        children = children.repeat(layer.rows.shape[1], 0)
    if layer.group is None:
        return children[:, :, None]
    first_weights = folding.leaf_count + layer.group.start + layer.rows.numpy().reshape(-1, 1) * layer.group.columns
    return np.stack([children, first_weights + np.arange(layer.group.columns)], 2)


def _inline_products(input_count: int, term_counts: Integers, operand_counts: Integers, operand: Integers) -> Program:
    """Return the program in which a product that only one term reads has become part of that term."""
    term_start = starts_of(term_counts)
    operand_start = starts_of(operand_counts)
    step_of_term = np.repeat(np.arange(len(term_counts)), term_counts)
    reader = np.repeat(input_count + step_of_term, operand_counts)  # by operand: the slot of the step that reads it

    is_product: Flags = np.concatenate([np.zeros(input_count, bool), term_counts == 1])  # by slot
    is_inlined = is_product & (np.bincount(operand, minlength=len(is_product)) == 1)
    is_inlined[operand[is_inlined[reader]]] = False  # one level only

    # Each operand becomes a run of operands: those of the product that it names, or itself, or none if its step goes.
    names_inlined = is_inlined[operand]
    named_term = term_start[np.maximum(operand - input_count, 0)]
    run_starts = np.where(names_inlined, operand_start[named_term], np.arange(len(operand)))
    run_lengths = np.where(names_inlined, operand_counts[named_term], 1) * ~is_inlined[reader]

    is_kept = ~is_inlined[input_count:]  # by step
    new_operand_counts = np.add.reduceat(run_lengths, operand_start[:-1])[is_kept[step_of_term]]
    new_slot = np.cumsum(~is_inlined) - 1
    return Program(
        term_start=starts_of(term_counts[is_kept]).astype(np.uint32),
        operand_start=starts_of(new_operand_counts).astype(np.uint32),
        operand=new_slot[operand[ranges(run_starts, run_lengths)]].astype(np.uint32),
    )
