"""The module that Airflow's option `logging_config_class` names."""

from pathlib import Path

from airflow.config_templates.airflow_local_settings import BASE_LOG_FOLDER, DEFAULT_LOGGING_CONFIG

from patchwatt.store.task_logs import TaskLogs

LOGGING_CONFIG = DEFAULT_LOGGING_CONFIG
REMOTE_TASK_LOG = TaskLogs(Path(BASE_LOG_FOLDER))
