import json

from nlos_training.flash.experiments import Settings, reproduce_flash_paper


def test_the_page_has_every_experiment_and_a_second_run_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr("nlos_training.flash.hallway.GRID_SIZE", 2)
    monkeypatch.setattr("nlos_training.flash.experiments.TRACK_LENGTH", 24)
    monkeypatch.setattr("nlos_training.flash.hallway.TRACK_LENGTH", 24)
    monkeypatch.setattr("nlos_training.training.paper_recipe.MAX_VAE_EPOCHS", 2)
    settings = Settings(0.015, 0.004, photon_count=2_000_000, rays_per_steradian=1)
    page = reproduce_flash_paper(tmp_path, settings).read_text()
    assert all(
        text in page for text in ("arxiv.org/abs/1810.11710", "Confusion matrix", "Views from the VAE")
    )
    _, _, (recipe, detected, error_cm, *_) = json.loads((tmp_path / "grid.json").read_text())["tables"][0][
        "rows"
    ]
    # Always predicting the centre would give an error of 21 cm on the corners of the grid.
    assert recipe == "default" and detected > 0.6 and error_cm < 17
    (tmp_path / "work/radiance.npz").unlink()
    assert reproduce_flash_paper(tmp_path, settings).read_text() == page
    assert not (tmp_path / "work/radiance.npz").exists()
