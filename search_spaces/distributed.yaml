# A layer that trains each trial of flights.yaml on several hosts together. On every host, with its TF_CONFIG:
#   hpsearch run flights.yaml distributed.yaml
# Or on a Ray cluster, which needs no TF_CONFIG:
#   hpsearch run flights.yaml distributed.yaml --ray HOST:PORT
space:
  batch_size: 1024  # of all ranks together; each step costs an exchange between them, so take few, large ones

training:
  distribute_strategy: multi

study:
  name: flights-distributed

ray:
  ranks: 2
  cpus: 1
  gpus: 0
