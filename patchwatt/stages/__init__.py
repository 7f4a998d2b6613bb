"""The jobs of the pipeline. The command line, the DAGs and the tests all run them from here."""
