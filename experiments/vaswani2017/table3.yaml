title: Variations on the Transformer
paper: Vaswani et al. 2017, Table 3
notes:
  - WMT14 English to German, scored on newstest2013 with no checkpoint averaging. Perplexity is for each piece.
  - BLEU is that of the authors' get_ende_bleu.sh, on Moses tokens with compounds split. It is not comparable with sacreBLEU.
departures:
  - The pieces are SentencePiece's BPE. An output may be twice as long as its source and 32 more, not 50 more.
  - With 37,000 tied embeddings, the paper's shapes give 63.1 and 214.2 million weights, not its 65 and 213.
  - Training computes in bfloat16, with weights and updates in float32.

recipe:
  data:
    train: {tfds: wmt14_translate/de-en, split: train, columns: [en, de]}
    valid: &newstest2013 {tfds: wmt14_translate/de-en, split: validation, columns: [en, de]}
    test: *newstest2013
    drop_overlap: false # the corpus's own split, whole, as papers use it
  tokenizer: {kind: bpe, vocab_size: 37000}
  model: {preset: transformer-base}
  parallel: {strategy: mesh}
  train:
    precision: bfloat16
    steps: 100000
    batch_tokens: 25000
    learning_rate: 6.988e-4 # (d_model x warmup_steps) ^ -0.5
    schedule: inverse-sqrt
    warmup_steps: 4000
    betas: [0.9, 0.98]
    epsilon: 1.0e-9
    clip_norm: null
    label_smoothing: 0.1
    checkpoint_every: 1500
    keep_checkpoints: 5 # for Table 2, which shares the base and big models
    validate_every: 15000
    select_by: loss
  checkpoint: last
  decode: {beam_size: 4, length_penalty: gnmt, alpha: 0.6, batch_size: 128}
  score: {tokenize: moses-compounds, target_language: de}

columns:
  perplexity: {title: Perplexity, metric: perplexity}
  bleu: {title: BLEU}

baseline: base
rows:
  base:
    title: Base
    parameters: 65000000
    published: {perplexity: 4.92, bleu: 25.8}
  heads-1:
    title: (A) 1 head
    recipe:
      model: {encoder: &heads-1 {heads: 1}, decoder: *heads-1}
    published: {perplexity: 5.29, bleu: 24.9}
  heads-4:
    title: (A) 4 heads
    recipe:
      model: {encoder: &heads-4 {heads: 4}, decoder: *heads-4}
    published: {perplexity: 5.00, bleu: 25.5}
  heads-16:
    title: (A) 16 heads
    recipe:
      model: {encoder: &heads-16 {heads: 16}, decoder: *heads-16}
    published: {perplexity: 4.91, bleu: 25.8}
  heads-32:
    title: (A) 32 heads
    recipe:
      model: {encoder: &heads-32 {heads: 32}, decoder: *heads-32}
    published: {perplexity: 5.01, bleu: 25.4}
  keys-16:
    title: (B) d_k 16
    parameters: 58000000
    recipe:
      model: {encoder: &keys-16 {key_size: 16, value_size: 64}, decoder: *keys-16}
    published: {perplexity: 5.16, bleu: 25.1}
  keys-32:
    title: (B) d_k 32
    parameters: 60000000
    recipe:
      model: {encoder: &keys-32 {key_size: 32, value_size: 64}, decoder: *keys-32}
    published: {perplexity: 5.01, bleu: 25.4}
  layers-2:
    title: (C) 2 layers
    parameters: 36000000
    recipe:
      model: {encoder: &layers-2 {layers: 2}, decoder: *layers-2}
    published: {perplexity: 6.11, bleu: 23.7}
  layers-4:
    title: (C) 4 layers
    parameters: 50000000
    recipe:
      model: {encoder: &layers-4 {layers: 4}, decoder: *layers-4}
    published: {perplexity: 5.19, bleu: 25.3}
  layers-8:
    title: (C) 8 layers
    parameters: 80000000
    recipe:
      model: {encoder: &layers-8 {layers: 8}, decoder: *layers-8}
    published: {perplexity: 4.88, bleu: 25.5}
  width-256:
    title: (C) d_model 256
    parameters: 28000000
    recipe:
      model: {width: 256}
      train: {learning_rate: 9.882e-4}
    published: {perplexity: 5.75, bleu: 24.5}
  width-1024:
    title: (C) d_model 1024
    parameters: 168000000
    recipe:
      model: {width: 1024}
      train: {learning_rate: 4.941e-4}
    published: {perplexity: 4.66, bleu: 26.0}
  inner-1024:
    title: (C) d_ff 1024
    parameters: 53000000
    recipe:
      model: {encoder: &inner-1024 {feedforward: 1024}, decoder: *inner-1024}
    published: {perplexity: 5.12, bleu: 25.4}
  inner-4096:
    title: (C) d_ff 4096
    parameters: 90000000
    recipe:
      model: {encoder: &inner-4096 {feedforward: 4096}, decoder: *inner-4096}
    published: {perplexity: 4.75, bleu: 26.2}
  dropout-0.0:
    title: (D) dropout 0.0
    recipe:
      model: {dropout: 0.0}
    published: {perplexity: 5.77, bleu: 24.6}
  dropout-0.2:
    title: (D) dropout 0.2
    recipe:
      model: {dropout: 0.2}
    published: {perplexity: 4.95, bleu: 25.5}
  smoothing-0.0:
    title: (D) label smoothing 0.0
    recipe:
      train: {label_smoothing: 0.0}
    published: {perplexity: 4.67, bleu: 25.3}
  smoothing-0.2:
    title: (D) label smoothing 0.2
    recipe:
      train: {label_smoothing: 0.2}
    published: {perplexity: 5.47, bleu: 25.7}
  learned:
    title: (E) learned positions
    recipe:
      model: {encoder: &learned {positions: learned}, decoder: *learned}
    published: {perplexity: 4.92, bleu: 25.7}
  big:
    title: Big
    parameters: 213000000
    recipe:
      model: {width: 1024, dropout: 0.3, encoder: &big {heads: 16, feedforward: 4096}, decoder: *big}
      train: {steps: 300000, learning_rate: 4.941e-4, checkpoint_every: 600, keep_checkpoints: 20}
    published: {perplexity: 4.33, bleu: 26.4}

small:
  notes:
    - Multi30k, English to German, scored on its validation set. Perplexity is for each of 4,000 pieces.
    - The base has 3 + 3 layers, d_model 96, d_ff 384 and 8 heads. Every model makes 500 updates, with Muon.
    - BLEU is sacreBLEU's, with the intl tokenizer, and not the paper's.
  recipe:
    score: {tokenize: intl}
    parallel: null
    decode: {beam_size: 4, length_penalty: gnmt, alpha: 0.6}
    data:
      train: {source: multi30k/raw/train.en.gz, target: multi30k/raw/train.de.gz}
      test: {source: multi30k/raw/val.en.gz, target: multi30k/raw/val.de.gz}
      drop_overlap: false
    tokenizer: {kind: bpe, vocab_size: 4000}
    model: {width: 96, encoder: &stack {layers: 3, heads: 8, feedforward: 384, norm: post}, decoder: *stack}
    train:
      steps: 500
      optimizer: muon
      learning_rate: 0.006
      warmup_steps: 100
      checkpoint_every: 25
      keep_checkpoints: 3
  rows:
    keys-16:
      title: (B) d_k 3
      recipe: {model: {encoder: &k3 {key_size: 3, value_size: 12}, decoder: *k3}}
    keys-32:
      title: (B) d_k 6
      recipe: {model: {encoder: &k6 {key_size: 6, value_size: 12}, decoder: *k6}}
    layers-2:
      title: (C) 1 layer
      recipe: {model: {encoder: &n1 {layers: 1}, decoder: *n1}}
    layers-4:
      title: (C) 2 layers
      recipe: {model: {encoder: &n2 {layers: 2}, decoder: *n2}}
    layers-8:
      title: (C) 4 layers
      recipe: {model: {encoder: &n4 {layers: 4}, decoder: *n4}}
    width-256:
      title: (C) d_model 48
      recipe: {model: {width: 48}, train: {}}
    width-1024:
      title: (C) d_model 144
      recipe: {model: {width: 144}, train: {}}
    inner-1024:
      title: (C) d_ff 192
      recipe: {model: {encoder: &f192 {feedforward: 192}, decoder: *f192}}
    inner-4096:
      title: (C) d_ff 768
      recipe: {model: {encoder: &f768 {feedforward: 768}, decoder: *f768}}
    big:
      title: "d_model 128, d_ff 512, 16 heads"
      recipe: {model: {width: 128, encoder: &wide {heads: 16, feedforward: 512}, decoder: *wide}, train: {}}
