title: What each technique adds on Multi30k
paper: English to German, on the data and with the scoring of Wu et al. 2021
notes:
  - BLEU is of lower-case Moses tokens, at beam 5.
  - The first stage makes 2,400 steps in one direction or 4,800 in both, at a constant learning rate.
  - The second stage makes 1,200 steps of English to German at a falling rate. The last three rows change only this stage.

recipe:
  data:
    train: &forward {source: multi30k/tok/train.lc.norm.tok.en, target: multi30k/tok/train.lc.norm.tok.de}
    valid: &valid {source: multi30k/tok/val.lc.norm.tok.en, target: multi30k/tok/val.lc.norm.tok.de}
    drop_overlap: false # the corpus's own split, whole, as papers use it
  tokenizer: {kind: bpe, vocab_size: 4000}
  model:
    preset: transformer-tiny
    encoder: {layers: 4, positions: rotary, rms_norm: true, bias: false}
    decoder: {layers: 2, positions: rotary, rms_norm: true, bias: false}
    dropout: 0.1
  train:
    steps: 2400
    batch_tokens: 4096
    accumulate: 4
    optimizer: muon
    learning_rate: 0.008
    schedule: constant
    warmup_steps: 100
    weight_decay: 0.1
    average_decay: 0.99
    validate_every: 600
    select_by: loss
  checkpoint: last
  decode: {beam_size: 5, alpha: 1.0, beam_rule: transformers, transformers_stop: full, max_length: 200}
  score: {tokenize: none}

columns:
  valid: {title: "BLEU, validation", recipe: {data: {test: *valid}}}
  test2016:
    title: BLEU, test2016
    recipe:
      data:
        test:
          source: multi30k/tok/test_2016_flickr.lc.norm.tok.en
          target: multi30k/tok/test_2016_flickr.lc.norm.tok.de
  test2017:
    title: BLEU, test2017
    recipe:
      data:
        test:
          source: multi30k/tok/test_2017_flickr.lc.norm.tok.en
          target: multi30k/tok/test_2017_flickr.lc.norm.tok.de

baseline: forward
rows:
  forward-start: {title: "One direction, first stage alone"}
  forward:
    title: One direction, then the second stage
    recipe:
      continues: forward-start
      train: &falling {steps: 1200, schedule: linear, warmup_steps: 20, validate_every: 300}
  both-start:
    title: Both directions, first stage alone
    recipe:
      data:
        train: {<<: *forward, direction: both}
      train: {steps: 4800}
  both:
    title: Both directions, then the second stage
    recipe: {continues: both-start, train: *falling}
  dropout:
    title: The same, with dropout and label smoothing of 0.2
    like: both
    recipe: {model: {dropout: 0.2}, train: {label_smoothing: 0.2}}
  subwords:
    title: The same, with subword dropout
    like: both
    recipe: {data: {subword_dropout: 0.05}}
  rdrop:
    title: The same, with R-Drop
    like: both
    recipe: {train: {rdrop: 1, accumulate: 8}}

small:
  notes:
    - The first stage makes 200 steps, or 400 in both directions, and the second makes 100.
  rows:
    forward-start: {recipe: {train: {steps: 200}}}
    forward: {recipe: {train: &short {steps: 100, schedule: linear, warmup_steps: 20}}}
    both-start: {recipe: {train: {steps: 400}}}
    both: {recipe: {train: *short}}
