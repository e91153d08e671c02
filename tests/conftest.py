import os

# Tests run side by side on few cores, where pools of threads only get in each other's way.
for name in ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(name, "1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # As in a worker, so that the last digits agree with it.
os.environ.pop("HPSEARCH_STORAGE", None)
