"""Any program as the trial."""
