"""Where Airflow's database is, for the commands that look after both databases."""

from patchwatt.settings import Settings
from patchwatt.stack import addresses, postgres


def airflow_url(settings: Settings) -> str:
    """The one in the settings, else the local stack's, whose server is made and started if need be."""
    if settings.airflow_database_url:
        return addresses.airflow_database_url(settings)
    return postgres.private_url(settings, "airflow")


def knows_airflow(settings: Settings) -> bool:
    return bool(settings.airflow_database_url) or postgres.Server(settings.home).exists()
