"""The services of one home folder: PostgreSQL, Redis, Airflow and its Celery workers."""
