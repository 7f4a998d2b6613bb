"""Gives a stage the guest image, which one worker builds for all."""

from dataclasses import replace

from patchwatt.database.connection import advisory_lock
from patchwatt.guest.image import GuestImage, guest_image, stored_image
from patchwatt.plan import Plan
from patchwatt.stages.context import Context
from patchwatt.stages.workloads import with_workloads
from patchwatt.store import is_shared


def image_for(context: Context) -> GuestImage:
    if image := stored_image(context.settings, context.progress):
        return image
    with advisory_lock(context.db, "guest image"):
        return guest_image(context.settings, context.progress)


def share_images(context: Context, plan: Plan) -> None:
    """Before a measurement: the plan's image, and the one without workloads that a machine's controls boot."""
    if is_shared(context.settings):
        for each in {plan, replace(plan, workloads=())}:
            image_for(with_workloads(context, each))
