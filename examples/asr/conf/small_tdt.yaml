# The small transducer as a token-and-duration model. Select it with --config-name small_tdt.
defaults:
  - small_transducer
  - _self_

name: small_tdt

model:
  model_defaults:
    tdt_durations: [0, 1, 2, 3, 4]
  joint:
    num_extra_outputs: 5  # one for each duration
  loss:
    loss_name: tdt
    tdt_kwargs:
      durations: ${model.model_defaults.tdt_durations}
      sigma: 0.02
      omega: 0.1
  decoding:
    model_type: tdt
    durations: ${model.model_defaults.tdt_durations}
