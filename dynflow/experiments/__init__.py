"""The experiments behind `dynflow run`. Each module has a `run` that returns its report."""
