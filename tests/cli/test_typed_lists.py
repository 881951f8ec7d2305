"""Lists that are typed on the command line."""

import pytest

import sumprod as sp
from sumprod.cli.influences import parse_influences


@pytest.mark.parametrize("states", ["well,sick", " well , sick ", "well,\nsick", '"well", "sick"'])
def test_an_order_may_hold_spaces_quotes_and_line_ends(states):
    expected = sp.Increases("bmi", "ill", order={"ill": ["well", "sick"]})
    assert parse_influences([f"bmi:ill={states}"], None, ["bmi", "ill"]) == [expected]
