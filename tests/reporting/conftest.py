import tests.reporting.services  # noqa: F401 (it turns MLflow's telemetry off, before any test imports MLflow)
