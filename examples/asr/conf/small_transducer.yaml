# A Conformer transducer for short 8 kHz commands, small enough to train on two CPU cores.
name: small_transducer

trainer:
  accelerator: cpu
  devices: 2
  num_nodes: 1
  strategy: ddp
  # A Lhotse loader has no length, so the run and its learning rate schedule are set in steps.
  max_steps: 1700
  max_epochs: -1
  use_distributed_sampler: false  # Lhotse deals the batches to the ranks itself
  gradient_clip_val: 1.0
  precision: 32
  num_sanity_val_steps: 0
  log_every_n_steps: 25
  enable_progress_bar: true
  # exp_manager supplies these two.
  logger: false
  enable_checkpointing: false

exp_manager:
  name: ${name}
  exp_dir: null
  seconds_to_sleep: 1
  checkpoint_callback_params:
    monitor: val_wer
    mode: min
    save_top_k: 1

model:
  sample_rate: 8000
  log_prediction: false
  compute_eval_loss: false
  model_defaults:
    enc_hidden: 48
    pred_hidden: 32

  tokenizer:
    type: bpe
    dir: ???

  train_ds:
    manifest_filepath: ???
    use_lhotse: true
    sample_rate: ${model.sample_rate}
    batch_size: 16
    shuffle: true
    shard_seed: 0  # the ranks split one shuffled stream, so they must shuffle it alike
    num_workers: 0

  validation_ds:
    manifest_filepath: ???
    use_lhotse: true
    sample_rate: ${model.sample_rate}
    batch_size: 16
    shuffle: false
    num_workers: 0

  test_ds:
    manifest_filepath: null
    defer_setup: true  # or Lhotse would insist on a manifest now
    use_lhotse: true
    sample_rate: ${model.sample_rate}
    batch_size: 16
    shuffle: false
    num_workers: 0

  preprocessor:
    _target_: nemo.collections.asr.modules.AudioToMelSpectrogramPreprocessor
    sample_rate: ${model.sample_rate}
    features: 24
    n_fft: 256
    window_stride: 0.01
    normalize: all_features  # per-band statistics of one short word would erase its spectrum
    pad_to: 0

  encoder:
    _target_: nemo.collections.asr.modules.ConformerEncoder
    feat_in: ${model.preprocessor.features}
    d_model: ${model.model_defaults.enc_hidden}
    n_layers: 2
    n_heads: 2
    ff_expansion_factor: 2
    conv_kernel_size: 5
    subsampling: dw_striding
    subsampling_factor: 8
    subsampling_conv_channels: 16
    pos_emb_max_len: 500
    xscaling: false
    dropout: 0.05
    dropout_pre_encoder: 0.0
    dropout_emb: 0.0

  decoder:
    _target_: nemo.collections.asr.modules.RNNTDecoder
    prednet:
      pred_rnn_layers: 1
      pred_hidden: ${model.model_defaults.pred_hidden}

  joint:
    _target_: nemo.collections.asr.modules.RNNTJoint
    # Runs the joint, the loss and WER on a few utterances at a time, to save memory.
    fuse_loss_wer: true
    fused_batch_size: 4
    jointnet:
      joint_hidden: 48
      activation: relu

  loss:
    loss_name: default

  decoding:
    strategy: greedy_batch
    greedy:
      max_symbols: 2

  optim:
    name: adamw
    lr: 0.005
    weight_decay: 0.001
    sched:
      name: CosineAnnealing
      max_steps: ${trainer.max_steps}
      warmup_steps: 40
      min_lr: 0.0001
