"""Who can log in to Airflow. With `admin_password` it is a team, under FAB. Without, three users of one machine."""

import json

from patchwatt.settings import Settings
from patchwatt.stack.addresses import derived_secret
from patchwatt.stack.folder import StackFolder, write_private

ADMIN = "admin"
KEEPER = "patchwatt-keeper"

LOCAL_ROLES = {ADMIN: "admin", "operator": "op", "viewer": "viewer"}
"""By user. Each password is the secret of that name in the stack's folder."""


def options(settings: Settings) -> dict[str, object]:
    if settings.admin_password:
        return {"core.auth_manager": "airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager"}
    roles = {**LOCAL_ROLES, KEEPER: "op"}
    return {"core.simple_auth_manager_users": ",".join(f"{user}:{role}" for user, role in roles.items())}


def keepers_password(secret: str | None) -> str:
    return derived_secret(secret, KEEPER)


def write_local_passwords(settings: Settings) -> None:
    folder = StackFolder(settings.home)
    passwords = {user: folder.secret(user) for user in LOCAL_ROLES} | {KEEPER: keepers_password(settings.secret)}
    write_private(folder.airflow_home() / "simple_auth_manager_passwords.json.generated", json.dumps(passwords))
