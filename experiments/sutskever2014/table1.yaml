title: Reversal, ensembles and beam size
paper: Sutskever, Vinyals and Le 2014, Table 1
notes:
  - WMT14 English to French, scored on newstest2014. Only the source is reversed.
  - BLEU is that of multi-bleu, on Moses tokens with their case.
departures:
  - It trains on 12 million pairs drawn from all of WMT14, not on the paper's selection.
  - One vocabulary of 160,000 words serves both languages, in place of 160,000 and 80,000. The tables hold as many weights.
  - >-
    The decoder starts from a learned map of the encoder's top hidden state, not from all its states, and has a linear
    layer before the softmax. With the biases, these add 5 million weights.
  - >-
    Batches and the loss are counted in words. At 30 words a sentence, the rate of 0.7 and the norm of 5 become 21 and
    0.167. A batch has about 128 sentences, so an epoch is taken to be 93,750 updates.
  - The vocabulary is counted on a sample of the training pairs, 40 million characters of them.
  - Training computes in bfloat16, with weights and updates in float32.

recipe:
  data:
    train: {tfds: wmt14_translate/fr-en, split: "train[:12000000]", columns: [en, fr]}
    valid: {tfds: wmt14_translate/fr-en, split: validation, columns: [en, fr]}
    test: {tfds: wmt14_translate/fr-en, split: test, columns: [en, fr]}
    drop_overlap: false # the corpus's own split, whole, as papers use it
  tokenizer: {kind: word, vocab_size: 160000}
  model:
    width: 1000
    encoder: {kind: lstm, layers: 4, hidden: 1000, bidirectional: false}
    decoder: {kind: lstm, layers: 4, hidden: 1000, attention: none}
    tie: inputs
    scale_embeddings: false
    dropout: 0.0
    init_range: 0.08
  parallel: {strategy: mesh}
  train:
    precision: bfloat16
    steps: 703125 # 7.5 epochs
    batch_tokens: 4800 # with padding
    buckets: 12
    optimizer: sgd
    learning_rate: 21.0
    clip_norm: 0.167
    warmup_steps: 0
    schedule: halving
    halve_after: 468750
    halve_every: 46875
    label_smoothing: 0.0
    checkpoint_every: 5000
    validate_every: 25000
    select_by: loss
  checkpoint: last
  decode: {beam_size: 12, length_penalty: none, batch_size: 64}
  score: {tokenize: moses, target_language: fr}

columns:
  bleu: {title: BLEU}

baseline: forward
rows:
  moses: {title: Phrase-based, quoted: true, published: {bleu: 33.30}}
  forward:
    title: Forward, beam 12
    parameters: 384000000
    published: {bleu: 26.17}
  reversed:
    title: Reversed, beam 12
    parameters: 384000000
    recipe:
      model: {encoder: {reverse: true}}
    published: {bleu: 30.59}
  two:
    title: 2 reversed, beam 12
    like: reversed
    recipe: {ensemble: 2}
    published: {bleu: 33.27}
  many-beam-1:
    title: 5 reversed, beam 1
    like: reversed
    recipe: {ensemble: 5, decode: {beam_size: 1}}
    published: {bleu: 33.00}
  many-beam-2:
    title: 5 reversed, beam 2
    like: many-beam-1
    recipe: {decode: {beam_size: 2}}
    published: {bleu: 34.50}
  many-beam-12:
    title: 5 reversed, beam 12
    like: many-beam-1
    recipe: {decode: {beam_size: 12}}
    published: {bleu: 34.81}

small:
  notes:
    - Multi30k, English to French, in lower case, scored on test2016. Each LSTM has one layer of 192 cells.
  recipe:
    score: null
    parallel: null
    decode: {beam_size: 12, length_penalty: none}
    data:
      train: {source: multi30k/raw/train.en.gz, target: multi30k/raw/train.fr.gz}
      test: {source: multi30k/raw/test_2016_flickr.en.gz, target: multi30k/raw/test_2016_flickr.fr.gz}
      drop_overlap: false
    prepare: {lowercase: true}
    tokenizer: {kind: word, vocab_size: 4000}
    model:
      width: 96
      encoder: {kind: lstm, hidden: 192, bidirectional: false}
      decoder: {kind: lstm, hidden: 192, attention: none}
      dropout: 0.0
    train: {steps: 900, batch_tokens: 1536, buckets: 3, optimizer: muon, learning_rate: 0.008, warmup_steps: 30}
  rows:
    many-beam-1: {title: "3 reversed, beam 1", recipe: {ensemble: 3}}
    many-beam-2: {title: "3 reversed, beam 2"}
    many-beam-12: {title: "3 reversed, beam 12"}
