"""Gives a stage the guest image, which one worker builds for all."""

from collections.abc import Sequence
from dataclasses import replace

from patchwatt.base.comparison import Plan
from patchwatt.base.errors import InfraError
from patchwatt.base.store import is_shared
from patchwatt.guest.image import GuestImage, Images
from patchwatt.guest.suite.benchmark import Benchmark
from patchwatt.guest.suite.catalog import Needs, guest_needs, needs_of
from patchwatt.pipeline.context import Context
from patchwatt.pipeline.database.connection import advisory_lock
from patchwatt.pipeline.requests.workloads import with_workloads


def image_for(context: Context, benchmarks: Sequence[Benchmark] = ()) -> GuestImage:
    """The image of all benchmarks, which has the packages of these."""
    return _image(context, guest_needs(context.settings.workloads), benchmarks)


def image_for_one(context: Context, benchmark: Benchmark) -> GuestImage:
    """Other benchmarks' packages and files are no part of it, nor of its id."""
    return _image(context, needs_of([benchmark]), [benchmark])


def share_images(context: Context, plan: Plan) -> None:
    """Before a measurement: the plan's image, and the one without workloads that a machine's controls boot."""
    if is_shared(context.settings):
        for each in {plan, replace(plan, workloads=())}:
            image_for(with_workloads(context, each))


def _image(context: Context, needs: Needs, benchmarks: Sequence[Benchmark]) -> GuestImage:
    images, needed = Images(context.settings, context.progress), needs_of(benchmarks).packages
    image = images.stored(needs)
    if not image or needed & image.missing.keys():
        with advisory_lock(context.db, "guest image"):
            if needed & (image := images.get(needs)).missing.keys():
                image = images.get(needs, retry=True)
    for package in sorted(needed & image.missing.keys()):
        raise InfraError(f"The guest lacks the package {package}. {image.missing[package]}")
    return image
