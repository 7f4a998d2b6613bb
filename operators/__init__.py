"""The Airflow glue that the DAGs share."""
