"""Which trials train on. A method is one file here, and one line in `spec.study.PRUNERS`."""
