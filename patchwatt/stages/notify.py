"""Sends each channel what it has not had yet."""

import logging
from collections.abc import Callable, Mapping

from patchwatt.database import notifications
from patchwatt.database.connection import advisory_lock
from patchwatt.notifications.message import Message
from patchwatt.stages.context import Context

log = logging.getLogger(__name__)

Send = Callable[[Message], None]


def notify(context: Context, channels: Mapping[str, Send], url_of: Callable[[str], str]) -> None:
    """A channel that fails does not keep the others from their message, and gets its own the next time."""
    db, threshold = context.db, context.settings.notify_above_pct
    errors: list[Exception] = []
    for channel, send in channels.items():
        with advisory_lock(db, f"notifications by {channel}"):
            if not (fixes := notifications.due(db, channel, threshold)):
                continue
            try:
                send(Message([fix | {"url": url_of(fix["cves"][0])} for fix in fixes], threshold))
            except Exception as error:
                log.error("The %s notification was not sent: %s", channel, error)
                errors.append(error)
            else:
                notifications.mark_sent(db, channel, [fix["id"] for fix in fixes])
                log.info("Announced %d fixes by %s.", len(fixes), channel)
    if errors:
        raise errors[0]
