"""`up` and `down`."""


def up() -> None:
    """Start PostgreSQL, Redis, Airflow and the workers, on loopback."""
    from patchwatt.cli.output import say
    from patchwatt.cli.session import session
    from patchwatt.settings import load_settings
    from patchwatt.stack import control

    with session(load_settings()) as (context, display):
        access = control.up(context.settings, display)
    say(f"Airflow:  {access.url}", f"User:     {access.user}", f"Password: {access.password}")


def down() -> None:
    """Stop everything that patchwatt started. Results stay, and unfinished work goes on later."""
    from patchwatt.cli.output import tell
    from patchwatt.settings import Settings
    from patchwatt.stack import control

    # Only the home matters, so a mistake in the settings cannot keep the stack running.
    control.down(Settings())
    tell("Stopped.")
