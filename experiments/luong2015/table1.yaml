title: From a plain LSTM to local attention
paper: Luong, Pham and Manning 2015, Table 1
notes:
  - WMT14 English to German. Each row builds on the one before it. The ensemble's members differ only in their seeds.
  - BLEU is that of multi-bleu, on Moses tokens with their case.
departures:
  - The test set is all 3,003 sentences of newstest2014, not the version with 2,737.
  - The beam of 12 is our choice.
  - One vocabulary of 100,000 words serves both languages, in place of 50,000 each. So the output layer is twice as large.
  - The decoder starts from a learned map of the encoder's top hidden state, not from all its states.
  - >-
    The loss is a mean over words. At 25 words a sentence, the rate of 1 and the norm of 5 become 25 and 0.2.
    An epoch is taken to be 35,000 updates.
  - The vocabulary is counted on a sample of the training pairs, 40 million characters of them.
  - Training computes in bfloat16, with weights and updates in float32.

recipe:
  data:
    train: {tfds: wmt14_translate/de-en, split: train, columns: [en, de]}
    valid: {tfds: wmt14_translate/de-en, split: validation, columns: [en, de]}
    test: {tfds: wmt14_translate/de-en, split: test, columns: [en, de]}
    max_length: 51 # with the end token
    drop_overlap: false # the corpus's own split, whole, as papers use it
  tokenizer: {kind: word, vocab_size: 100000}
  model:
    width: 1000
    encoder: {kind: lstm, layers: 4, hidden: 1000, bidirectional: false}
    decoder: {kind: lstm, layers: 4, hidden: 1000, attention: none}
    tie: inputs
    scale_embeddings: false
    dropout: 0.0
    init_range: 0.1
  parallel: {strategy: mesh}
  train:
    precision: bfloat16
    steps: 350000
    batch_tokens: 6528 # 128 sentences
    buckets: 1
    optimizer: sgd
    learning_rate: 25.0
    clip_norm: 0.2
    warmup_steps: 0
    schedule: halving
    halve_after: 175000
    halve_every: 35000
    label_smoothing: 0.0
    checkpoint_every: 5000
    validate_every: 35000
    select_by: loss
  checkpoint: last
  decode: {beam_size: 12, length_penalty: none, truncate: true, batch_size: 64} # the location score has 128 places
  score: {tokenize: moses, target_language: de}

columns:
  perplexity: {title: Perplexity, metric: perplexity}
  bleu: {title: BLEU}

baseline: base
rows:
  base:
    title: Base
    published: {perplexity: 10.6, bleu: 11.3}
  reversed:
    title: + reversed source
    recipe:
      model: {encoder: {reverse: true}}
    published: {perplexity: 9.9, bleu: 12.6}
  dropout:
    title: + dropout
    like: reversed
    recipe:
      model: {dropout: 0.2}
      train: {steps: 420000, halve_after: 280000}
    published: {perplexity: 8.1, bleu: 14.0}
  global:
    title: + global attention (location)
    like: dropout
    recipe:
      model: {decoder: {attention: luong, score: location, input_feeding: false}}
    published: {perplexity: 7.3, bleu: 16.8}
  feeding:
    title: + input feeding
    like: global
    recipe:
      model: {decoder: {input_feeding: true}}
    published: {perplexity: 6.4, bleu: 18.1}
  local:
    title: local-p (general) in place of global
    like: feeding
    recipe:
      model: {decoder: {score: general, window: predictive}}
    published: {perplexity: 5.9, bleu: 19.0}
  replaced:
    title: + unknown words replaced
    like: local
    recipe:
      decode: {replace_unknown: true}
    published: {bleu: 20.9}
  ensemble:
    title: + 8 models
    like: replaced
    recipe: {ensemble: 8}
    published: {bleu: 23.0}

small:
  notes:
    - Multi30k, English to German, as lower-case Moses tokens, scored on test2016. Each LSTM has one layer of 160 cells.
    - Each row builds on the one before it. A local window has 7 words.
  recipe:
    parallel: null
    decode: {beam_size: 12, length_penalty: none, truncate: true}
    data:
      train: {source: multi30k/tok/train.lc.norm.tok.en, target: multi30k/tok/train.lc.norm.tok.de}
      test:
        source: multi30k/tok/test_2016_flickr.lc.norm.tok.en
        target: multi30k/tok/test_2016_flickr.lc.norm.tok.de
      drop_overlap: false
    tokenizer: {kind: word, vocab_size: 4000}
    model:
      width: 96
      encoder: {kind: lstm, hidden: 160, bidirectional: false}
      decoder: {kind: lstm, hidden: 160, attention: none, radius: 3}
      dropout: 0.0
    train: {steps: 900, batch_tokens: 1536, buckets: 3, optimizer: muon, learning_rate: 0.008, warmup_steps: 30}
    score: {tokenize: none}
  rows:
    dropout: {recipe: {train: {}}}
    ensemble: {title: + 2 models, recipe: {ensemble: 2}}
