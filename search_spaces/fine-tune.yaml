# Goes on from the model of flights.yaml, which must have run first.
#   hpsearch run search_spaces/flights.yaml search_spaces/fine-tune.yaml
space: auto
training:
  init_from: ../runs/flights/best
  freeze: [embedding_*]
  epochs: 10
study:
  name: fine-tune
  trials: 8
