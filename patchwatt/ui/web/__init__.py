"""The dashboard: the same pages inside the Airflow UI and as one HTML file."""
