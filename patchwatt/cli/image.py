"""`image`."""

from typing import Annotated

import typer

from patchwatt.cli.options import Format, FormatOption, Workloads


def image(
    update: Annotated[bool, typer.Option("--update", help="Move to the mirror's present versions.")] = False,
    workload: Workloads = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Build the guest image, try failed downloads again, and list its packages."""
    from patchwatt.cli.output import print_rows, tell
    from patchwatt.cli.progress import showing_progress
    from patchwatt.guest.image import renewed_image
    from patchwatt.settings import load_settings

    settings = load_settings(workloads=workload)
    with showing_progress() as progress:
        built = renewed_image(settings, update=update, progress=progress)
    rows = [{"package": name, "version": version, "missing": None} for name, version in built.tools.items()]
    rows += [{"package": name, "version": None, "missing": reason} for name, reason in built.missing.items()]
    print_rows(rows, ["package", "version", "missing"], form)
    tell(f"Debian {settings.debian_release}, {built.path.stat().st_blocks * 512 / 10**6:.0f} MB on disk: {built.path}")
