title: Search errors of a model trained on Multi30k
paper: After Stahlberg and Byrne 2019, Table 1
notes:
  - The model is that of multi30k/en-de-quick.yaml, and the test set is test2016.
  - &ranking Every search ranks by log-probability alone, with no length penalty.

recipe:
  data:
    train: {source: multi30k/raw/train.en.gz, target: multi30k/raw/train.de.gz}
    valid: {source: multi30k/raw/val.en.gz, target: multi30k/raw/val.de.gz}
    test: {source: multi30k/raw/test_2016_flickr.en.gz, target: multi30k/raw/test_2016_flickr.de.gz}
  tokenizer: {kind: bpe, vocab_size: 5000}
  model: {preset: transformer-tiny, encoder: {layers: 3}, decoder: {layers: 3}, dropout: 0.1}
  train: {steps: 1500, optimizer: muon, learning_rate: 0.006, warmup_steps: 100, weight_decay: 0.05}
  decode: {length_penalty: none}

columns:
  bleu: {title: BLEU}
  ratio: {title: Length ratio}
  errors: {title: Search errors (%)}
  empty: {title: Empty (%)}
  score: {title: Model score}
  proved: {title: Proved (%)}

baseline: greedy
rows:
  greedy: {title: Greedy, skip: [proved], recipe: {decode: {strategy: greedy}}}
  beam: {title: Beam search, skip: [proved], sweep: {decode.beam_size: [2, 4, 10, 30, 100]}}
  exact: {title: Exact, recipe: {decode: {strategy: exact, budget: 200000}}}

plots:
  bleu: {y: bleu, x: decode.beam_size}
  errors: {y: errors, x: decode.beam_size}

small:
  paper: Stahlberg and Byrne 2019, Table 1
  notes:
    - A Transformer of 2 + 2 layers and width 96 that makes 800 updates, on the first 500 captions of test2016.
    - *ranking
  recipe:
    tokenizer: {kind: bpe, vocab_size: 2000}
    model: {width: 96, encoder: &half {layers: 2, feedforward: 192}, decoder: *half, dropout: 0.0}
    train: {steps: 800, optimizer: muon, learning_rate: 0.01, warmup_steps: 50, weight_decay: 0.05, validate_every: 800}
    test_pairs: 500
