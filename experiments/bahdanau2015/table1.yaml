title: A fixed context against attention
paper: Bahdanau, Cho and Bengio 2015, Table 1 and Figure 2
notes:
  - 30 and 50 are the longest training sentences, in words. The starred model trains until validation stops improving.
  - The second column keeps the sentences with no unknown word on either side, and bars the model from writing one.
  - The numbers of updates and the beam of 12 are from memory.
  - BLEU is that of multi-bleu, on Moses tokens with their case.
departures:
  - It trains on 12 million pairs drawn from all of WMT14, not on the paper's selection of 348 million words.
  - One vocabulary of 60,000 words serves both languages, in place of 30,000 each. So the output layer is twice as large.
  - The first state is made from both directions of the encoder, and RNNencdec has a linear layer in place of maxout.
  - Matrices start by Xavier's rule, and the loss is a mean over words, not over sentences.
  - The vocabulary is counted on a sample of the training pairs, 40 million characters of them.
  - Training computes in bfloat16, with weights and updates in float32.

recipe:
  data:
    train: {tfds: wmt14_translate/fr-en, split: "train[:12000000]", columns: [en, fr]}
    valid: {tfds: wmt14_translate/fr-en, split: validation, columns: [en, fr]}
    test: {tfds: wmt14_translate/fr-en, split: test, columns: [en, fr]}
    drop_overlap: false # the corpus's own split, whole, as papers use it
  tokenizer: {kind: word, vocab_size: 60000}
  model:
    width: 620
    encoder: {kind: gru, hidden: 1000}
    decoder: {kind: gru, hidden: 1000, readout: 500}
    tie: inputs
    scale_embeddings: false
    output_bias: true
    dropout: 0.0
  parallel: {strategy: mesh}
  train:
    precision: bfloat16
    buckets: 1 # so that every batch has 80 sentences
    optimizer: adadelta
    betas: [0.95, 0.0]
    epsilon: 1.0e-6
    learning_rate: 1.0
    schedule: constant
    warmup_steps: 0
    clip_norm: 1.0
    label_smoothing: 0.0
    checkpoint_every: 2000
    validate_every: 10000
    select_by: loss
  decode: {beam_size: 12, alpha: 1.0, batch_size: 64}
  score: {tokenize: moses, target_language: fr}

columns:
  all: {title: "BLEU, all sentences"}
  known:
    title: BLEU, no unknown words
    recipe: {known_words_only: true, decode: {banned_tokens: [1]}} # 1 is the unknown word

baseline: encdec-50
rows:
  encdec-30:
    title: RNNencdec-30
    recipe:
      data: {max_length: 31} # with the end token
      model: &fixed {encoder: {bidirectional: false}, decoder: {attention: none, feed_context: true}}
      train: {steps: 846000, batch_tokens: 2480}
    published: {all: 13.93, known: 24.19}
  search-30:
    title: RNNsearch-30
    recipe:
      data: {max_length: 31}
      train: {steps: 471000, batch_tokens: 2480}
    published: {all: 21.50, known: 31.44}
  encdec-50:
    title: RNNencdec-50
    recipe:
      data: {max_length: 51}
      model: *fixed
      train: {steps: 600000, batch_tokens: 4080}
    published: {all: 17.82, known: 26.71}
  search-50:
    title: RNNsearch-50
    recipe:
      data: {max_length: 51}
      train: {steps: 288000, batch_tokens: 4080}
    published: {all: 26.75, known: 34.16}
  search-50-longer:
    title: RNNsearch-50*
    like: search-50
    recipe:
      train: {steps: 1000000, patience: 10}
    published: {all: 28.45, known: 36.15}
  moses: {title: Moses, quoted: true, published: {all: 33.30, known: 35.63}}

plots:
  figure2: {y: all, x: length}

small:
  notes:
    - >-
      Multi30k, English to French, in lower case. Its captions are short, so from one to three are joined into
      each pair, in training and in test2016. A long source is then longer and no harder.
    - 30 and 50 are the longest training pairs, in tokens. Every model makes 1,000 updates.
    - The second column keeps the pairs with no word outside the 4,000, and bars the model from writing one.
  recipe:
    score: null
    parallel: null
    data:
      train: {source: multi30k/raw/train.en.gz, target: multi30k/raw/train.fr.gz}
      test: {source: multi30k/raw/test_2016_flickr.en.gz, target: multi30k/raw/test_2016_flickr.fr.gz}
      drop_overlap: false
    prepare: {lowercase: true, join: [1, 1, 2, 2, 3, 3]}
    tokenizer: {kind: word, vocab_size: 4000}
    model: {width: 96, encoder: {kind: gru, hidden: 96}, decoder: {kind: gru, hidden: 128}, dropout: 0.0}
    train: {steps: 1000, batch_tokens: 1536, buckets: 3, optimizer: muon, learning_rate: 0.008, warmup_steps: 30}
    decode: {beam_size: 4, alpha: 1.0}
  rows:
    # The fixed context is as wide as the two directions that attention reads.
    encdec-30:
      recipe: &small-fixed
        model: {encoder: {bidirectional: false, hidden: 192}, decoder: {attention: none, feed_context: true}}
        train: {}
    search-30: {recipe: {train: {}}}
    encdec-50: {recipe: *small-fixed}
    search-50: {recipe: {train: {}}}
    search-50-longer: null
