"""Import this before TensorFlow, in a process that will train the built-in network in float32.

oneDNN's operations cost more to call than TensorFlow's own, which multiply matrices as fast, and they keep
about 2 MB for every new set of widths. Convolutions and bfloat16 do need them.
"""

import os

os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
