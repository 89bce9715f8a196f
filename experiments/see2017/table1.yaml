title: Summarising with a pointer and coverage
paper: See, Liu and Manning 2017, Table 1
notes:
  - CNN/Daily Mail, not anonymised, in lower case. ROUGE is F1 with stemming, and ROUGE-L is taken sentence by sentence.
  - The published figures were checked in later papers and in notes on this one. METEOR is left out.
departures:
  - ROUGE is rouge-score's, not ROUGE-1.5.5's. Words and sentences are found by our own rules, not by CoreNLP.
  - Both bridges read the encoder's hidden states, where the authors' code gives one of them its cell states.
  - The pointer's gate reads the 256-wide output layer, not the 512-wide LSTM state. It has 897 weights, not 1,153.
  - Matrices start by Xavier's rule, and the loss is a mean over all the words of a batch.
  - The vocabulary is counted on a sample of the training pairs, 40 million characters of them.
  - Training computes in bfloat16, with weights and updates in float32.

recipe:
  data:
    train: {tfds: cnn_dailymail, split: train, columns: [article, highlights]}
    valid: {tfds: cnn_dailymail, split: "validation[:2000]", columns: [article, highlights]}
    test: {tfds: cnn_dailymail, split: test, columns: [article, highlights]}
    max_length: 401
    drop_overlap: false # the corpus's own split, whole, as papers use it
  prepare: {lowercase: true, source_words: 400, target_words: 100}
  tokenizer: {kind: word, vocab_size: 50000}
  model:
    width: 128
    encoder: {kind: lstm, hidden: 256}
    decoder: {kind: lstm, hidden: 256, readout: 256, attention: see}
    tie: inputs
    scale_embeddings: false
    output_bias: true
    dropout: 0.0
  parallel: {strategy: mesh}
  train:
    precision: bfloat16
    steps: 600000
    batch_tokens: 6416 # 16 articles
    buckets: 1
    optimizer: adagrad # its accumulators start at 0.1
    learning_rate: 0.15
    schedule: constant
    warmup_steps: 0
    clip_norm: 2.0
    label_smoothing: 0.0
    checkpoint_every: 2000
    validate_every: 10000
    select_by: loss
  decode: {beam_size: 4, alpha: 1.0, min_length: 35, max_length: 100, beam_rule: transformers, transformers_stop: full, batch_size: 64}
  score: {stem: true}

columns:
  rouge-1: {title: ROUGE-1, metric: rouge1}
  rouge-2: {title: ROUGE-2, metric: rouge2}
  rouge-l: {title: ROUGE-L, metric: rougeLsum}

baseline: baseline
rows:
  baseline-150k:
    title: Attention, 150,000 words
    recipe:
      tokenizer: {vocab_size: 150000}
    unchecked: {rouge-1: 30.49, rouge-2: 11.17, rouge-l: 28.08}
  baseline:
    title: Attention, 50,000 words
    parameters: 21499600
    published: {rouge-1: 31.33, rouge-2: 11.81, rouge-l: 28.83}
  pointer:
    title: Pointer-generator
    parameters: 21500753
    recipe:
      model: {pointer: true}
      train: {steps: 230000}
    published: {rouge-1: 36.44, rouge-2: 15.66, rouge-l: 33.42}
  coverage:
    title: Pointer-generator with coverage
    like: pointer
    parameters: 21501265
    recipe:
      model: {coverage: true}
      train: {steps: 233000, coverage_from: 230000, coverage_loss: 1.0}
    published: {rouge-1: 39.53, rouge-2: 17.28, rouge-l: 36.38}
  lead:
    title: Lead-3
    recipe: {system: lead, lead_sentences: 3}
    published: {rouge-1: 40.34, rouge-2: 17.70, rouge-l: 36.57}

small:
  notes:
    - Sentence compression, in lower case, with 8,000 training pairs and 1,000 for the test. ROUGE is F1 with stemming.
    - A source there is one sentence, so the lead is its first 15 words and marks, the best count on the validation set.
    - The last row is on another test set, 250 articles of CNN/Daily Mail, so it has no comparison with the baseline.
  recipe:
    parallel: null
    data:
      train: {path: sentence-compression/train.tsv.gz}
      test: {path: sentence-compression/test.tsv}
      max_length: 81
      drop_overlap: false
    prepare: {lowercase: true, source_words: 80}
    tokenizer: {kind: word, vocab_size: 2000}
    model:
      width: 96
      encoder: {kind: lstm, hidden: 96}
      decoder: {kind: lstm, hidden: 96, attention: see}
      dropout: 0.2
    train: {steps: 800, buckets: 3, learning_rate: 0.004, warmup_steps: 50, label_smoothing: 0.0}
    decode: {beam_size: 4, alpha: 1.0, max_length: 64}
  rows:
    baseline-150k: null
    baseline: {title: "Attention, 2,000 words"}
    pointer: {recipe: {train: {}}}
    coverage: {recipe: {train: {coverage_from: 550}}}
    lead: {title: Lead, recipe: {prepare: {source_words: 15}}}
    lead-3:
      title: Lead-3, on 250 articles
      recipe:
        system: lead
        data:
          test: {path: cnndm-test/sample.jsonl, columns: [article, highlights]}
        prepare: {source_words: 400}
