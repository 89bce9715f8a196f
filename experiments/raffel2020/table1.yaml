# C4 is streamed from where TensorFlow Datasets keeps it. Copy c4/en/3.0.1 into TFDS_DATA_DIR, which for a TPU is a bucket.
title: With and without pre-training
paper: Raffel et al. 2020, Table 1
notes:
  - >-
    As in the paper, each figure is that of greedy search on the task's validation set, from the checkpoint that scores best on it.
    The sets are newstest2013 for German, newstest2014 for French, and that of WMT16 for Romanian.
  - One model is pre-trained for each seed, and fine-tuned on each task. The paper's baseline is the mean of ten.
  - The paper's columns for GLUE, SQuAD and SuperGLUE are left out.
departures:
  - >-
    The paper's baseline hides each token with a probability of 15%. Here 15% are hidden in spans whose mean length, 1.18, is the one
    that gives. The released models have spans of 3.
  - The rate of pre-training rises to 0.01 over the first 10,000 steps, where the paper's is 0.01 from the start.
  - An article is cut to 400 words and marks, and not to 512 tokens. Its checkpoint is chosen by ROUGE-L.
  - Training computes in bfloat16, with weights and updates in float32.

recipe:
  data: {drop_overlap: false, max_length: 512} # the corpora's own splits, whole, as the paper uses them
  tokenizer: {file: google-t5/t5-small} # every T5 has this vocabulary
  model: # T5 1.0's base size, which has no gates and ties its output layer
    preset: t5-base
    encoder: &half {feedforward: 3072, gated: false, activation: relu, attention_dropout: 0.1, activation_dropout: 0.1}
    decoder: *half
    tie: all
    dropout: 0.1
  parallel: {strategy: mesh}
  train:
    precision: bfloat16
    steps: 262144
    batch_tokens: 65536
    optimizer: adafactor
    learning_rate: 0.001
    schedule: constant
    warmup_steps: 0
    clip_norm: null
    label_smoothing: 0.0
    z_loss: 1.0e-4
    checkpoint_every: 5000
    validate_every: 5000
  decode: {strategy: greedy, batch_size: 64}
  score: {tokenize: intl, stem: true}

stages:
  c4:
    data:
      train: {tfds: "c4/en:3.0.1", split: train, objective: span-corruption, mean_span: 1.18}
      drop_overlap: false
    train: {steps: 524288, learning_rate: 0.01, schedule: inverse-sqrt, warmup_steps: 10000}

columns:
  cnndm:
    title: ROUGE-2, CNN/DM
    recipe:
      data:
        train: {tfds: cnn_dailymail, split: train, columns: [article, highlights]}
        valid: &cnndm {tfds: cnn_dailymail, split: validation, columns: [article, highlights]}
        test: *cnndm
        max_length: 640
      prepare: {source_words: 400}
      train: {select_by: rougeL}
      decode: {prefix: "summarize: ", max_length: 512}
  en-de:
    title: BLEU, en-de
    recipe:
      data:
        train: {tfds: wmt_t2t_translate/de-en, split: train, columns: [en, de]}
        valid: &de {tfds: wmt_t2t_translate/de-en, split: validation, columns: [en, de]}
        test: *de
      decode: {prefix: "translate English to German: "}
  en-fr:
    title: BLEU, en-fr
    recipe:
      data:
        train: {tfds: wmt15_translate/fr-en, split: train, columns: [en, fr]}
        valid: &fr {tfds: wmt14_translate/fr-en, split: test, columns: [en, fr]}
        test: *fr
      decode: {prefix: "translate English to French: "}
  en-ro:
    title: BLEU, en-ro
    recipe:
      data:
        train: {tfds: wmt16_translate/ro-en, split: train, columns: [en, ro]}
        valid: &ro {tfds: wmt16_translate/ro-en, split: validation, columns: [en, ro]}
        test: *ro
      decode: {prefix: "translate English to Romanian: "}

baseline: scratch
rows:
  pretrained:
    title: Pre-trained
    published_as: Baseline
    parameters: 220000000
    recipe: {continues: c4, model: {add_characters: false}}
    published: {cnndm: 19.24, en-de: 26.98, en-fr: 39.82, en-ro: 27.65}
  scratch:
    title: No pre-training
    parameters: 220000000
    published: {cnndm: 17.60, en-de: 25.86, en-fr: 39.77, en-ro: 24.04}

small:
  notes:
    - >-
      A T5 of 2 + 2 layers and width 64 learns English to German from the first 3,000 pairs of Multi30k. Both rows make 1,400 updates
      at the same settings. The validation set picks each checkpoint, and BLEU is sacreBLEU's on test2016.
    - >-
      Pre-training is 2,400 updates of span corruption on Multi30k's 58,000 training captions, each language apart. It hides half of the
      tokens, in spans of 5. The two captions that the validation or test set also has are left out.
    - Each model has 2,000 tokens, learnt from the text or the pairs that it is first trained on.
  recipe:
    data: null
    parallel: null
    score: null
    tokenizer: {kind: bpe, vocab_size: 2000}
    model:
      preset: t5-small
      width: 64
      encoder: &tiny {layers: 2, heads: 4, key_size: 16, feedforward: 128}
      decoder: *tiny
      tie: all
    train: {optimizer: muon, warmup_steps: 50, weight_decay: 0.1, validate_every: 200}
    decode: {strategy: greedy}
  stages:
    c4: null
    captions:
      data:
        train: {text: [multi30k/raw/train.en.gz, multi30k/raw/train.de.gz], length: 40, noise_density: 0.5, mean_span: 5}
      model: {dropout: 0.0}
      train: {steps: 2400, batch_tokens: 1536, learning_rate: 0.01, weight_decay: 0.05, label_smoothing: 0.0, checkpoint_every: 400}
  columns:
    cnndm: null
    en-fr: null
    en-ro: null
    en-de:
      recipe:
        data:
          train: {source: multi30k/raw/train.en.gz, target: multi30k/raw/train.de.gz}
          valid: {source: multi30k/raw/val.en.gz, target: multi30k/raw/val.de.gz}
          test: {source: multi30k/raw/test_2016_flickr.en.gz, target: multi30k/raw/test_2016_flickr.de.gz}
        prepare: {train_pairs: 3000}
        decode: null
  rows:
    pretrained:
      recipe: {continues: captions, model: {dropout: 0.2}, train: {steps: 1400, learning_rate: 0.02}}
    scratch:
      recipe: {model: {dropout: 0.2}, train: {steps: 1400, learning_rate: 0.02}}
