"""Gives a stage the guest image, which one worker builds for all."""

from collections.abc import Sequence
from dataclasses import replace

from patchwatt.database.connection import advisory_lock
from patchwatt.errors import InfraError
from patchwatt.guest.image import GuestImage, guest_image, renewed_image, stored_image
from patchwatt.plan import Plan
from patchwatt.stages.context import Context
from patchwatt.stages.workloads import with_workloads
from patchwatt.store import is_shared
from patchwatt.suite.benchmark import Benchmark


def image_for(context: Context, benchmarks: Sequence[Benchmark] = ()) -> GuestImage:
    """It has these benchmarks' packages. Without one they would be skipped, as if the kernel could not run them."""
    needed = {package for each in benchmarks for package in each.packages}
    image = stored_image(context.settings, context.progress)
    if not image or needed & image.missing.keys():
        with advisory_lock(context.db, "guest image"):
            image = guest_image(context.settings, context.progress)
            if needed & image.missing.keys():
                image = renewed_image(context.settings, update=False, progress=context.progress)
    for package in sorted(needed & image.missing.keys()):
        raise InfraError(f"The guest lacks the package {package}. {image.missing[package]}")
    return image


def share_images(context: Context, plan: Plan) -> None:
    """Before a measurement: the plan's image, and the one without workloads that a machine's controls boot."""
    if is_shared(context.settings):
        for each in {plan, replace(plan, workloads=())}:
            image_for(with_workloads(context, each))
