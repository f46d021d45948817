"""The experiment file, the run directory, and the pipeline."""
