"""Who can log in to Airflow. With `admin_password` it is a team, under FAB. Without, three users of one machine."""

import json

from patchwatt.settings import StackSettings
from patchwatt.stack.addresses import derived_secret
from patchwatt.stack_folder import StackFolder, write_private

ADMIN = "admin"
OUR_USER = "patchwatt-keeper"
"""People change the password of `admin`, so patchwatt has a user of its own."""

LOCAL_ROLES = {ADMIN: "admin", "operator": "op", "viewer": "viewer"}
"""By user. Each password is the secret of that name in the stack's folder."""


def options(settings: StackSettings) -> dict[str, object]:
    if settings.admin_password:
        return {"core.auth_manager": "airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager"}
    roles = {**LOCAL_ROLES, OUR_USER: "op"}
    return {"core.simple_auth_manager_users": ",".join(f"{user}:{role}" for user, role in roles.items())}


def our_password(secret: str | None) -> str:
    return derived_secret(secret, OUR_USER)


def write_local_passwords(settings: StackSettings) -> None:
    folder = StackFolder(settings.home)
    passwords = {user: folder.secret(user) for user in LOCAL_ROLES} | {OUR_USER: our_password(settings.secret)}
    write_private(folder.airflow_home() / "simple_auth_manager_passwords.json.generated", json.dumps(passwords))
