"""The experiments of Aittala et al., "Computational Mirrors", on simulated clutter and matrices."""

from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from nlos_perception.arrays import Array
from nlos_perception.inputs.images import srgb_to_linear
from nlos_perception.mirror.transport import encode_srgb8
from nlos_perception.outputs import stage_output
from nlos_training.experiments import Experiment, Paper, Plot, Section, Table, run_experiments
from nlos_training.mirror.correlation import (
    compute_aligned_correlation,
    compute_correlation,
    compute_warped_correlation,
)
from nlos_training.mirror.factor import RecipeName, factor_recording
from nlos_training.mirror.learn import learn_transport
from nlos_training.mirror.matrices import METHOD_TITLES, factorise
from nlos_training.mirror.matrix_files import plot_factors
from nlos_training.mirror.patterns import build_patterns
from nlos_training.mirror.results import compute_white_level
from nlos_training.mirror.simulation import (
    VIDEOS,
    Clutter,
    delay_video,
    draw_light_field,
    draw_tracks,
    write_bag,
)
from nlos_training.mirror.view import recover_video

PAPER = Paper(
    title="Computational Mirrors",
    citation="Aittala et al., Computational Mirrors, NeurIPS 2019",
    url="https://arxiv.org/abs/1912.02314",
    bibtex="""@inproceedings{aittala2019mirrors,
  title = {Computational Mirrors: Blind Inverse Light Transport by Deep Matrix Factorization},
  author = {Aittala, Miika and Sharma, Prafull and Murmann, Lukas and Yedidia, Adam and
            Wornell, Gregory and Freeman, William T. and Durand, Fredo},
  booktitle = {Advances in Neural Information Processing Systems},
  year = {2019}
}""",
)
# Do not tune on these seeds.
SEEDS = range(2000, 2005)
CAMERA_SIZE, HIDDEN_SIZE, FRAME_COUNT = (96, 72), 32, 600
QUICK_DEEP_PRIOR_STEPS = 600


def reproduce_paper(out: Path, quick: bool) -> Path:
    """Run or resume all experiments in `out`, and return the path of the page."""
    seeds = SEEDS[:1] if quick else SEEDS
    experiments: dict[str, Experiment] = {
        "known_transport": partial(_run_known_transport, seeds),
        "blind_fast": partial(_run_blind_recovery, "fast", seeds, list(VIDEOS), None),
        "blind_deep_prior": partial(
            _run_blind_recovery, "paper", SEEDS[:1], ["shapes"], QUICK_DEEP_PRIOR_STEPS if quick else None
        ),
        "matrix": _run_matrix_factorization,
    }
    return run_experiments(PAPER, experiments, {"quick": quick}, out)


def _build_clutter(seed: int) -> Clutter:
    return Clutter(seed, CAMERA_SIZE, HIDDEN_SIZE, int(np.random.default_rng(seed).integers(12, 25)))


def _record_video(directory: Path, seed: int, name: str) -> tuple[Path, Array]:
    """Return the bag, which is simulated unless it exists, and its hidden video."""
    bag, hidden = directory / f"{name}-{seed}", VIDEOS[name](seed, FRAME_COUNT, HIDDEN_SIZE)
    if not bag.exists():
        with stage_output(bag) as path:
            write_bag(path, map(_build_clutter(seed).render_frame, hidden))
    return bag, hidden


def _run_known_transport(seeds: range, directory: Path) -> Section:
    rows: list[list[str | int | float | None]] = []
    examples: dict[str, Array] = {}
    for seed in seeds:
        calibration, transport = directory / f"patterns-{seed}", directory / f"transport-{seed}"
        delay_frames = np.random.default_rng(seed).integers(0, 40) / 4
        if not calibration.exists():
            shown = build_patterns(HIDDEN_SIZE)[..., None].repeat(3, 3).repeat(2, 0)
            emitted = delay_video(srgb_to_linear(shown / 255), delay_frames)
            with stage_output(calibration) as path:
                write_bag(path, map(_build_clutter(seed).render_frame, emitted), shown)
        delay_s, _ = learn_transport(calibration, "/hidden/image_raw", transport, overwrite=True)
        rows.append([seed, round(abs(30 * delay_s - delay_frames), 2)])
        for name in VIDEOS:
            bag, hidden = _record_video(directory, seed, name)
            recover_video(bag, transport, out := directory / f"{bag.name}-view", overwrite=True)
            recovered = np.load(out / "hidden.npy")
            rows[-1].append(compute_correlation(hidden, recovered))
            examples = {f"{name}: truth": hidden, f"{name}: recovered": recovered} | examples
    return Section(
        title="Known transport (Figure 2)",
        text="`nlos mirror learn` measures the transport from cosine patterns, and `view` inverts it.",
        tables=[
            Table(
                caption="Correlation at 32×32", columns=["Scene", "Delay error (frames)", *VIDEOS], rows=rows
            )
        ],
        plots=[_plot_videos(examples, f"Scene {seeds[0]}")],
    )


def _run_blind_recovery(
    recipe: RecipeName, seeds: range, video_names: list[str], steps: int | None, directory: Path
) -> Section:
    scores = np.zeros((len(seeds), len(video_names)))
    examples: dict[str, Array] = {}
    for row, column in np.ndindex(scores.shape):
        name = video_names[column]
        bag, hidden = _record_video(directory, seeds[row], name)
        if not (out := directory / f"{bag.name}-{recipe}").exists():
            factor_recording(bag, out, size=HIDDEN_SIZE, recipe=recipe, steps=steps)
        recovered = np.load(out / "hidden.npy")
        scores[row, column] = compute_aligned_correlation(hidden, recovered)
        if row == 0:
            examples |= {f"{name}: truth": hidden, f"{name}: recovered": recovered}
    table = Table(
        caption="Correlation at 32×32, after the best flip and affine warp",
        columns=["Scene", *video_names],
        rows=[
            *([seed, *row] for seed, row in zip(seeds, scores.tolist(), strict=True)),
            ["mean", *scores.mean(0)],
        ],
    )
    return Section(
        title=f"Blind factorization, recipe `{recipe}` (Figure 6)",
        text=f"`nlos mirror factor --recipe {recipe}` with {steps or 'the default number of'} steps.",
        tables=[table],
        plots=[_plot_videos(examples, f"Scene {seeds[0]}. The recovered video is not aligned to the truth.")],
    )


def _run_matrix_factorization(_directory: Path) -> Section:
    light_field, tracks = draw_light_field(SEEDS[0]), draw_tracks(SEEDS[0])
    matrix = light_field @ tracks
    factors = {title: factorise(matrix, method=method) for method, title in METHOD_TITLES.items()}
    table = Table(
        caption="The correlation is with the true tracks, after the best flip and monotonic warp of the rows",
        columns=["Method", "Relative error of the product", "Correlation"],
        rows=[
            [
                title,
                float((left @ right - matrix).std() / matrix.std()),
                compute_warped_correlation(tracks, right),
            ]
            for title, (left, right) in factors.items()
        ],
    )
    figure = plot_factors({"truth": (light_field, tracks)} | factors)
    return Section(
        title="Matrix factorization (Figure 4)",
        text="`nlos mirror matrix` on the product of a simulated light field and three tracks.",
        tables=[table],
        plots=[Plot.from_figure(figure, "The true factors, and those of each method")],
    )


def _plot_videos(videos: dict[str, Array], caption: str) -> Plot:
    figure = Figure((10, 1.3 * len(videos)), layout="constrained")
    for axes, (title, video) in zip(figure.subplots(len(videos)), videos.items(), strict=True):
        axes.imshow(encode_srgb8(np.hstack(list(video[:: len(video) // 10])) / compute_white_level(video)))
        axes.set(title=title, xticks=[], yticks=[])
    return Plot.from_figure(figure, caption)
