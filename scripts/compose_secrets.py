"""Generates the secrets of docker-compose.yml once, and deals them out to a volume for each kind of service."""

import os
import secrets
import sys
from pathlib import Path

# Each is named after its setting. The bundled servers take their passwords from the URLs.
FORMS = {
    "database_url": "postgresql://patchwatt:{}@postgres:5432/patchwatt",
    "airflow_database_url": "postgresql://airflow:{}@postgres:5432/airflow",
    "broker_url": "redis://:{}@redis:6379",
    "s3_access_key": "{}",
    "s3_secret_key": "{}",
    "secret": "{}",
    "admin_password": "{}",
    "measure_password": "{}",
}
MEASURE_DATABASE_URL = "postgresql://patchwatt_measure:{}@postgres:5432/patchwatt"

S3 = ("s3_access_key", "s3_secret_key")
SHARES = {
    "builder": ("database_url", "broker_url", *S3),
    "measure": ("measure_database_url", "broker_url", *S3),
    "postgres": ("database_url", "airflow_database_url"),
    "redis": ("broker_url",),
    "s3": S3,
}


def deal(volumes: Path) -> None:
    """The control plane's volume holds the originals. One that is deleted there is made anew."""
    values = {}
    for name, form in FORMS.items():
        original = volumes / "control" / name
        if not original.exists():
            write(original, form.format(secrets.token_hex(20)))
            print(f"generated {name}")
        values[name] = original.read_text().strip()
    values["measure_database_url"] = MEASURE_DATABASE_URL.format(values["measure_password"])
    for volume, names in SHARES.items():
        for name in names:
            write(volumes / volume / name, values[name])


def write(file: Path, value: str) -> None:
    partial = file.with_suffix(".partial")
    with partial.open("w") as opened:
        opened.write(value)
        opened.flush()
        os.fsync(opened.fileno())
    # The services run as several users. What keeps a secret from one is that it does not mount the volume.
    partial.chmod(0o644)
    partial.replace(file)


if __name__ == "__main__":
    deal(Path(sys.argv[1]))
