"""Makes a team's first users. It runs in Airflow's environment, and reads their passwords from standard input."""

import json
import sys

from airflow.providers.fab.auth_manager.cli_commands.utils import get_application_builder

from patchwatt.stack.logins import ADMIN, KEEPER


def make_users(passwords: dict[str, str]) -> None:
    with get_application_builder() as application:
        security = application.sm
        security.sync_roles()
        # A team that has replaced `admin` does not get it back.
        is_new = not security.find_user(KEEPER)
        for name, role in ((ADMIN, "Admin"), (KEEPER, "Op")) if is_new else ():
            if not security.find_user(name) and not security.add_user(
                name, name, "", f"{name}@patchwatt.invalid", security.find_role(role), passwords[name]
            ):
                sys.exit(f"Could not make the user {name}.")
        security.reset_password(security.find_user(KEEPER).id, passwords[KEEPER])


if __name__ == "__main__":
    make_users(json.load(sys.stdin))
