"""The main job, and each extra's feature or its refusal, on an install with at most one extra. See check-install."""

import contextlib
import io
import json
import subprocess
import sys
from pathlib import Path

import sumprod as sp
from sumprod.cli import main


def run(command):
    """Return what a command prints, or raise its error."""
    with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.redirect_stderr(io.StringIO()) as errors:
        status = main(command.split())
    if status:
        raise RuntimeError(errors.getvalue())
    return output.getvalue()


def main_job():
    assert Path(sp.__file__).is_relative_to(sys.prefix)
    assert sp.__version__ in subprocess.check_output([Path(sys.executable).with_name("sumprod"), "--version"]).decode()
    run("fit examples/penguins.csv -o penguins.spc")
    assert json.loads(run("query penguins.spc species --given body_mass_g>4500 --json"))["species"]["Gentoo"] > 0.8
    run("compile examples/clinic.bif -o clinic.spc")
    assert abs(json.loads(run("query clinic.spc recovery --do drug=yes --json"))["recovery"]["yes"] - 0.7) < 1e-12
    run("decompile clinic.spc -o again.bif")
    assert set(sp.bayesnet.read("again.bif").arcs) == set(sp.bayesnet.read("examples/clinic.bif").arcs)


def dask():
    import dask.dataframe
    from distributed import Client

    model, table = sp.load("penguins.spc"), sp.read_table("examples/penguins.csv")
    with Client(processes=False, dashboard_address=None):
        total = model.log_prob(dask.dataframe.from_pandas(table, npartitions=2)).sum().compute()
    assert abs(total - model.log_prob(table).sum()) < 1e-6


def plot():
    run("plot clinic.spc -o clinic.png")
    assert Path("clinic.png").read_bytes().startswith(b"\x89PNG")


def sdd():
    """Only PySDD compiles this formula, whose pairs lie far apart in the order of appearance."""
    firsts, seconds = ([sp.logic.var(f"{letter}{number}") for number in range(24)] for letter in "ab")
    pairs = sp.logic.all_of([first.iff(second) for first, second in zip(firsts, seconds, strict=True)])
    assert (sp.logic.any_of(firsts) & pairs).count_models() == 2**24 - 1


def torch():
    module = sp.nn.CircuitModule(sp.nn.with_spline_leaves(sp.Circuit(sp.Normal(sp.Real("x"), 0, 1))))
    scores = sp.nn.train(module, [[number / 200] for number in range(200)], epochs=5, validation=None)
    assert scores[-1] > scores[0]


def text():
    run("distill model -o model.guide --states 4 --texts 64 --length 6 --epochs 1")
    assert "dog" in run("generate model model.guide -k dog --max-tokens 8")


def save_language_model():
    """Write an untrained model that spells one byte at a time, so that nothing is downloaded."""
    import tokenizers
    import transformers

    names = ["<|endoftext|>", *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())]
    transformers.GPT2Tokenizer({name: number for number, name in enumerate(names)}, []).save_pretrained("model")
    config = transformers.GPT2Config(vocab_size=257, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0)
    transformers.GPT2LMHeadModel(config).save_pretrained("model")


def is_refused(feature):
    try:
        feature()
    except (sp.MissingExtraError, RuntimeError) as error:
        return f"sumprod[{feature.__name__}]" in str(error)
    return False


if __name__ == "__main__":
    extra = "".join(sys.argv[1:])
    main_job()
    if extra == "text":
        save_language_model()
    for feature in (dask, plot, sdd, torch, text):
        if feature.__name__ == extra or (feature, extra) == (torch, "text"):
            feature()
        elif feature is not dask:  # without Dask, there is no Dask frame to pass
            assert is_refused(feature), f"Without its extra, {feature.__name__} gives no error that names it."
