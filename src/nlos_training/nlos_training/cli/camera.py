"""`nlos calibrate` and `nlos check`."""

from pathlib import Path

import click

from nlos_training.cli import options

PAPERS = ["a4", "a3", "a2", "a1", "a0", "letter", "tabloid"]

type FloorPosition = tuple[float, float]


@click.command()
@click.argument("bag", type=options.EXISTING, required=False)
@click.option("--site", "site_file", type=options.EXISTING, help="Site file to put the floor points in.")
@click.option("--pdf", type=options.OUTPUT, help="Only write the board to print.")
@click.option(
    "--paper", default="a3", type=click.Choice(PAPERS, case_sensitive=False), help="Size of the PDF."
)
@click.option("--board", type=(float, float), metavar="X Y", help="Where the board's marked corner lies.")
@click.option("--square", type=click.FloatRange(0.005, 1), help="Side of a printed square, in metres.")
@click.option(
    "--click", "clicks", type=(float, float), multiple=True, metavar="X Y", help="A point to click."
)
@click.option(
    "--point",
    "typed_points",
    type=float,
    nargs=4,
    multiple=True,
    metavar="U V X Y",
    help="A pixel and its position.",
)
@click.option("--add", is_flag=True, help="Keep the site's points; the camera must not have moved.")
@click.option("--picture", type=options.OUTPUT, help="PNG to draw the corner in; by default beside the site.")
@options.topic
@options.overwrite
def calibrate(
    bag: Path | None,
    site_file: Path | None,
    pdf: Path | None,
    paper: str,
    board: FloorPosition | None,
    square: float | None,
    clicks: tuple[FloorPosition, ...],
    typed_points: tuple[tuple[float, ...], ...],
    add: bool,
    picture: Path | None,
    topic: str | None,
    overwrite: bool,
) -> None:
    """Write a site's floor points from a printed board, clicks or typed pixels.

    BAG is a bag, a video or an image from the camera where it will stand. X and Y are metres in the site's
    frame. With no points given, the site is only drawn over the image. Floor points that are there already
    need --add or --overwrite.
    """
    import numpy as np

    from nlos_perception.errors import NlosError
    from nlos_perception.outputs import check_output_path, stage_output
    from nlos_training.calibration import calibrate as calibration
    from nlos_training.calibration.board import write_pdf
    from nlos_training.calibration.overlay import collect_clicks, write_overlay

    if pdf:
        with stage_output(pdf, overwrite) as path:
            side = write_pdf(path, paper)
        click.echo(f"Wrote {pdf}. Printed at 100%, its squares are {side:g} m.")
        return
    if not (bag and site_file):
        raise click.UsageError("give BAG and --site, or --pdf")
    if bool(board) != bool(square):
        raise click.UsageError("--board and --square go together")
    draft, has_new_points = calibration.SiteDraft.read(site_file), bool(board or clicks or typed_points)
    if has_new_points and draft.camera.get("floor_points") and not (add or overwrite):
        raise NlosError(
            f"{site_file} has floor points; pass --add to keep them or --overwrite to replace them"
        )
    picture = picture or calibration.find_unused_image_path(site_file)
    check_output_path(picture, overwrite)
    image = calibration.read_mean_frame(draft, bag, topic)

    points = [np.reshape(typed_points, (-1, 4))]
    if board and square:
        points.append(calibration.find_board_points(draft, image, board, square))
    if clicks:
        points.append(np.c_[collect_clicks(image, clicks), clicks])
    if has_new_points:
        draft = draft.with_points(np.concatenate(points), (image.shape[1], image.shape[0]), keep=add)
    calibrated_site = draft.build_site() if draft.camera.get("floor_points") else None
    with stage_output(picture, overwrite) as path:
        write_overlay(path, image, calibrated_site)
    if has_new_points:
        draft.save()
    click.echo(
        calibration.describe_fit(*calibrated_site) if calibrated_site else "The site has no floor points yet."
    )
    click.echo(f"Wrote {f'{site_file} and ' if has_new_points else ''}{picture}.")


@click.command()
@options.bag
@click.option("--site", "site_file", type=options.EXISTING, help="The site file of a parked camera.")
@click.option("--frames", default=150, type=click.IntRange(10, 3000), help="Frames to measure, with --site.")
@click.option("--fit", is_flag=True, help="With --site, also estimate its widths and lights from the image.")
@options.topic
def check(bag: Path, site_file: Path | None, frames: int, fit: bool, topic: str | None) -> None:
    """Grade a camera set-up from a recording. The exit status is 1 if it cannot work.

    With --site, BAG holds a few seconds of the empty corner. Without it, BAG is a drive with TF and a scan or
    depth, whose first minute gives the time offset and the mount error of the camera relative to odometry.
    """
    from nlos_perception.geometry.camera import are_intrinsics_equal, load_site
    from nlos_perception.inputs.recording import Recording
    from nlos_training.calibration.findings import (
        INTRINSICS_MISMATCH,
        VERDICTS,
        get_worst_grade,
        grade_measurements,
    )
    from nlos_training.calibration.measure import measure_camera

    if site_file:
        site, camera = load_site(site_file)
        recording = Recording(bag, topic, site.camera.transfer, pose_topic="", levels=site.camera.levels)
        reported = recording.intrinsics
        findings = grade_measurements(measure_camera(recording, site, camera, frames), site)
        if reported and site.camera.calibration and not are_intrinsics_equal(camera.intrinsics, reported):
            findings.insert(1, INTRINSICS_MISMATCH)
        elif fit:
            from nlos_training.calibration.site_fit import fit_site, grade_estimates

            findings += grade_estimates(fit_site(recording, site, camera))
    elif fit:
        raise click.UsageError("--fit needs --site")
    else:
        from nlos_training.calibration.driving import check_driving

        findings = check_driving(Recording(bag, topic))
    grade = get_worst_grade(findings)
    click.echo("\n".join(map(str, findings)) + f"\n\n{VERDICTS[grade]}")
    if grade == "fails":
        raise SystemExit(1)
