"""Pictures of networks."""

import itertools
from xml.etree import ElementTree

import numpy as np
import pytest

import sumprod as sp
from sumprod.bayesnet import draw
from sumprod.bayesnet.core import drawing
from sumprod.drawing import layout


@pytest.mark.parametrize(("seed", "count", "density"), [(0, 1, 0), (1, 5, 0), (2, 12, 0.4), (3, 40, 0.06)])
def test_arrows_point_down_and_pass_through_no_box(seed, count, density):
    rng = np.random.default_rng(seed)
    parents = {f"v{i}": [f"v{j}" for j in range(i) if rng.random() < density] for i in rng.permutation(count)}
    widths = {name: rng.uniform(20, 120) for name in parents}
    places, routes = layout.lay_out(parents, widths)
    spans = [(layer, x - widths[name] / 2, x + widths[name] / 2) for name, (x, layer) in places.items()]
    assert len(routes) == sum(map(len, parents.values()))
    for (parent, child), route in routes.items():
        assert len(route) - 1 == places[child][1] - places[parent][1] > 0
        spans += [(layer, x, x) for layer, x in enumerate(route[1:-1], places[parent][1] + 1)]
    assert min(left for _, left, _ in spans) == pytest.approx(0)
    assert all(a[0] < b[0] or a[2] < b[1] for a, b in itertools.pairwise(sorted(spans)))


def test_a_shuffled_tree_has_no_crossing():
    parents = {str(i): [str(i // 2)] * (i > 1) for i in np.random.default_rng(0).permutation(range(1, 32)).tolist()}
    places, routes = layout.lay_out(parents, dict.fromkeys(parents, 30))
    for (first, a), (second, b) in itertools.combinations(routes.items(), 2):
        assert places[first[0]][1] != places[second[0]][1] or (a[0] - b[0]) * (a[1] - b[1]) >= 0


NAMES = ['<script>"x" & y</script>', r"$\frac{$ \N", "größe"]
PARENTS = {NAMES[0]: [], NAMES[1]: [NAMES[0]], NAMES[2]: NAMES[:2]}


def test_names_stay_text(tmp_path):
    draw(PARENTS, tmp_path / "a.svg", latents=["größe"])
    picture = ElementTree.parse(tmp_path / "a.svg")
    assert [text.text for text in picture.findall("{*}text")] == NAMES
    assert len(picture.findall("{*}polygon")) == 3
    assert len(picture.findall("{*}rect[@stroke-dasharray]")) == 1
    draw(PARENTS, tmp_path / "a.dot")
    assert r'[label="<script>\"x\" &amp; y</script>"]' in (text := (tmp_path / "a.dot").read_text("utf-8"))
    assert r"\\N" in text


def test_png_and_pdf_are_drawn_with_matplotlib(tmp_path):
    image = pytest.importorskip("matplotlib.image")
    draw(PARENTS, tmp_path / "a.png")
    draw(PARENTS, tmp_path / "a.pdf")
    assert 0.01 < (image.imread(tmp_path / "a.png")[..., 0] < 0.6).mean() < 0.3
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")


def test_notebooks_show_small_networks_and_huge_ones_are_refused(tmp_path):
    assert ">coin<" in sp.bayesnet.BayesianNetwork([sp.Binary("coin")], {}, {"coin": [0.5, 0.5]})._repr_svg_()
    huge = {str(number): [] for number in range(20_000)}
    assert drawing.thumbnail(huge) is None
    for parents, name, cause in [(huge, "a.svg", r"\.dot file"), (PARENTS, "a.jpg", "no kind of picture")]:
        with pytest.raises(sp.InputError, match=cause):
            draw(parents, tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_a_variable_that_is_named_only_as_a_parent_is_drawn(tmp_path):
    draw({"wet": ["rain"]}, tmp_path / "a.svg")
    assert [text.text for text in ElementTree.parse(tmp_path / "a.svg").findall("{*}text")] == ["rain", "wet"]
