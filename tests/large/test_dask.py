"""Dask gives what one process gives, on a real cluster of this machine's own."""

import os
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sumprod as sp
from sumprod.learn import em

dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder, address = str(tmp_path_factory.mktemp("workers")), "127.0.0.1"
    private = {"dashboard": False, "dashboard_address": f"{address}:0"}  # its status pages are served even so
    options = {"host": address, "dashboard_address": None, "scheduler_kwargs": private, "local_directory": folder}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, cluster.get_client() as own:
        yield own


@pytest.fixture
def frame(client, rows):
    """The rows with an index of their own, after an empty partition."""
    labelled = rows.set_axis(rows.index * 2)
    return dd.from_map(lambda start: labelled.iloc[max(start, 0) : start + 250], range(-250, len(rows), 250))


def test_questions_are_lazy_and_keep_the_index(model, frame):
    rows = frame.compute()
    logs, posteriors, filled = model.log_prob(frame), model.posteriors(frame)["pet"], model.impute(frame)
    assert isinstance(logs, dd.Series)
    pd.testing.assert_series_equal(logs.compute(), pd.Series(model.log_prob(rows), rows.index, name="log_prob"))
    pd.testing.assert_frame_equal(posteriors.compute(), model.posteriors(rows)["pet"], check_column_type=False)
    pd.testing.assert_frame_equal(filled.compute(), model.impute(rows))
    assert filled["kg"].mean().compute() == pytest.approx(model.impute(rows).kg.mean())
    assert frame.assign(log=logs).log.sum().compute() == pytest.approx(model.log_prob(rows).sum())
    best = model.most_probable("pet", frame)
    assert best.assignment.pet.compute().tolist() == model.most_probable("pet", rows).assignment.pet.tolist()
    (drawn,) = model.impute(frame, 1, seed=0)
    assert drawn.kg.compute()[rows.kg.isna()].is_unique
    assert drawn.partitions[5].compute().equals(drawn.compute().loc[frame.partitions[5].compute().index])


def test_wrong_rows(model, frame):
    with pytest.raises(sp.InputError, match="Did you mean 'kg'"):
        model.log_prob(frame.rename(columns={"kg": "kgs"}))
    with pytest.raises(sp.InputError, match="not a Dask Series"):
        model.log_prob(frame.kg)
    with pytest.raises(sp.CellError, match=r"no state 'yak'.*partition 10, row 4800"):
        em(model, frame.assign(pet=frame.pet.mask(frame.index.to_series() == 4800, "yak")))


def test_learning_gives_what_a_file_gives(model, rows, frame):
    rows.to_parquet("t.parquet")
    options = {"epochs": 1, "batch_size": 700, "validation": 0.2, "weights": "weight"}
    np.testing.assert_allclose(em(model, frame, **options).parameters, em(model, "t.parquet", **options).parameters)
    np.testing.assert_allclose(*(sp.fit(source, effort="fast").parameters for source in (frame, "t.parquet")))


def test_a_fit_with_arrow_dates(client):
    days = pd.Series(pd.date_range("2020-01-01", periods=900).date, dtype="date32[pyarrow]")
    model = sp.fit(dd.from_pandas(pd.DataFrame({"day": days}), 2), method="independent")
    assert model.variables == (sp.Date("day"),)


def test_the_model_is_not_sent_again_for_each_task(model, frame, monkeypatch):
    sent, getstate = [], sp.Circuit.__getstate__
    monkeypatch.setattr(sp.Circuit, "__getstate__", lambda self: sent.append(self) or getstate(self))
    for job in (lambda rows, epochs: em(model, rows, epochs), lambda rows, _: model.log_prob(rows).compute()):
        counts = []
        for rows, epochs in ((frame.partitions[1:3], 1), (frame, 2)):
            sent.clear()
            job(rows, epochs)
            counts.append(len(sent))
        assert counts[0] == counts[1] > 0


def test_em_survives_a_worker_that_is_killed_in_the_middle_of_a_step(client, model, rows, frame, tmp_path):
    trigger, workers = tmp_path / "trigger", set(client.run(os.getpid).values())

    def read(part):
        if len(part) and part.index[0] > 2000 and os.getpid() in workers and trigger.exists():
            trigger.rename(trigger.with_name("killed"))
            os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
        return part

    doomed = frame.map_partitions(read, meta=frame._meta)
    fitted = em(model, doomed, 3, on_epoch=lambda epoch, _: epoch == 1 and trigger.touch())
    assert Path(tmp_path, "killed").exists()
    assert workers - set(client.run(os.getpid).values())
    np.testing.assert_allclose(fitted.parameters, em(model, rows, 3).parameters, rtol=1e-10)
