"""The runner of `nlos reproduce`, and the scores on its page."""

import json
from functools import partial

import numpy as np
import pytest
from matplotlib.figure import Figure

from nlos_perception.errors import NlosError
from nlos_training.experiments import Plot, Section, Table, run_experiments
from nlos_training.mirror import experiments as mirror_experiments
from nlos_training.mirror import fast, matrices
from nlos_training.mirror.correlation import compute_warped_correlation
from nlos_training.mirror.experiments import PAPER
from nlos_training.mirror.simulation import draw_tracks


def test_an_interrupted_run_resumes_after_its_completed_experiments(tmp_path):
    calls, out = [], tmp_path / "out"

    def run_experiment(work_directory):
        calls.append(work_directory)
        if len(calls) == 2:
            raise KeyboardInterrupt
        table = Table(caption="scores", columns=["a", "b", "c"], rows=[["<b>", 0.12345, None]])
        return Section(
            title=f"call {len(calls)}", text="", tables=[table], plots=[Plot.from_figure(Figure(), "")]
        )

    experiments = {"first": run_experiment, "second": run_experiment}
    with pytest.raises(KeyboardInterrupt):
        run_experiments(PAPER, experiments, {"quick": True}, out)
    assert "Still to run: second" in (out / "index.html").read_text()
    with pytest.raises(NlosError, match="repeat that command"):
        run_experiments(PAPER, experiments, {"quick": False}, out)
    with pytest.raises(NlosError, match="not empty"):
        run_experiments(PAPER, experiments, {"quick": True}, tmp_path)
    page = run_experiments(PAPER, experiments, {"quick": True}, out).read_text()
    assert calls == [out / "work"] * 3 and "Still to run" not in page
    assert all(text in page for text in ("call 1", "call 3", "&lt;b&gt;", ">0.123<", "@inproceedings"))


def test_a_scaled_down_run_writes_every_section(run, tmp_path, monkeypatch):
    settings = {"CAMERA_SIZE": (32, 24), "HIDDEN_SIZE": 8, "FRAME_COUNT": 120, "QUICK_DEEP_PRIOR_STEPS": 3}
    for name, value in settings.items():
        monkeypatch.setattr(mirror_experiments, name, value)
    monkeypatch.setattr(mirror_experiments, "factorise", partial(matrices.factorise, steps=3))
    monkeypatch.setattr(fast, "STEP_COUNT", 12)
    run("reproduce", "mirrors", "--quick", "--out", tmp_path)
    assert (tmp_path / "index.html").read_text().count("<img") == 4
    ((_, delay_error, *correlations),) = json.loads((tmp_path / "known_transport.json").read_text())[
        "tables"
    ][0]["rows"]
    assert delay_error == 0 and min(correlations) > 0.8


def test_the_warped_correlation_ignores_flips_and_stretching_but_not_permutations():
    tracks = draw_tracks(0)
    assert compute_warped_correlation(tracks, tracks[::-1].repeat(2, 0)) == pytest.approx(1)
    assert compute_warped_correlation(tracks, np.random.default_rng(0).permutation(tracks)) < 0.85
