"""Running an installation: its services, its backups and its upkeep."""
