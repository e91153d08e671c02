# A KerasTuner model on arrays that a function of yours returns.
data:
  loader: images.py:load

model: images.py:Bars

training:
  epochs: 10
  metrics: [accuracy]

study:
  trials: 8
