"""The whole job: plan, search, select, publish."""
