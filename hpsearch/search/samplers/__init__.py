"""How parameters are chosen. A method is one file here, and one line in `spec.study.SAMPLERS`."""
