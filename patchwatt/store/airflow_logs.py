"""Airflow's options that send task logs through the store."""

PREFIX = "logs/"

# Not `remote_logging`, which is for the handlers of Airflow's providers and fails without one.
OPTIONS: dict[str, object] = {"logging.logging_config_class": "patchwatt.store.airflow_logging.LOGGING_CONFIG"}
