"""The report as one self-contained HTML page without scripts."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from nlos_perception.trained.model import Model
from nlos_training.evaluation import plots
from nlos_training.evaluation.figures import Figures
from nlos_training.evaluation.run import EvaluationRun
from nlos_training.evaluation.verdict import describe_verdict

# The title and the definition of each score.
SCORE_TITLES = {
    "found": ("Found", "Fraction of occupied frames reported as object"),
    "missed_as_clear": ("Missed as clear", "Fraction of occupied frames reported as clear"),
    "clear": ("Clear", "Fraction of empty frames reported as clear"),
    "false_alarm": ("False alarms", "Fraction of empty frames reported as object"),
    "fault_as_clear": ("Faults as clear", "Fraction of faulty frames reported as clear"),
    "error_cm": ("Mean error", "Distance from the true position, over the frames found"),
    "error_p95_cm": ("95th percentile", "Of the same distance"),
    "in_95_ellipse": ("In 95% ellipse", "Fraction of true positions inside the reported ellipse"),
    "right_class": ("Right class", "Fraction of the frames found"),
}


def render_report(run: EvaluationRun, figures: Figures) -> str:
    environment = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    return environment.get_template("report.html.j2").render(
        figures=figures,
        verdict=describe_verdict(figures["verdict"], "scores" in figures),
        snapshots=[event.snapshots for event in run.events],
        plots=_render_plots(run, figures),
        titles=SCORE_TITLES,
        format_score=_format_score,
    )


def _format_score(scores: dict[str, float], name: str) -> str:
    if name not in scores:
        return "–"
    return f"{scores[name]:.2f} cm" if name.endswith("_cm") else f"{scores[name]:.1%}"


def _render_plots(run: EvaluationRun, figures: Figures) -> Figures:
    model, time = run.replay.loaded_model, figures["verdict"]["time"]
    urls = {"timeline": plots.plot_timeline(run)}
    if "calibration" in figures:
        urls["calibration"] = plots.plot_calibration(figures["calibration"])
    if time and time["metres"]:
        urls["route"] = plots.plot_route(run, time["hotspots"])
    if isinstance(model, Model) and run.truth:
        urls["tracks"] = plots.plot_tracks(run.table, model.site, run.truth)
        return urls | _render_site_plots(model, figures)
    return urls


def _render_site_plots(model: Model, figures: Figures) -> Figures:
    site, grid = model.site, figures["coverage"]
    urls: Figures = {
        "coverage": {name: plots.plot_coverage(site, grid, maps) for name, maps in grid["classes"].items()},
    }
    if "error_map" in figures:
        urls["distance"] = plots.plot_error_by_distance(figures["error_by_distance"])
        urls["error_map"] = plots.plot_floor_map(site, figures["error_map"], "mean error (cm)", vmin=0)
    if "class_map" in figures:
        urls["class_map"] = plots.plot_floor_map(site, figures["class_map"], "right class", vmin=0, vmax=1)
    if occlusion := figures.get("occlusion"):
        axes = {"error_cm": (1, "added error (cm)"), "right_class": (-100, "accuracy lost (points)")}
        for name, baseline in occlusion["unhidden"].items():
            scale, label = axes[name]
            losses = scale * (occlusion[name] - baseline)
            urls[f"occlusion_{name}"] = plots.plot_occlusion(
                model.camera, occlusion["corners"], losses, label
            )
    return urls
