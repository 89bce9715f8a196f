title: T5-Small on WMT
paper: Raffel et al. 2020, Table 14
notes:
  - The released checkpoint precedes the paper's fine-tuning on each task, so it need not reach the paper's figures.
  - The paper's settings are beam 4, the GNMT length penalty with alpha 0.6, and sacreBLEU's intl tokenizer.
  - >-
    transformers has no GNMT penalty. Its row divides by length to the power 0.6, and stops by its own heuristic.
    The last row is ours at exactly those settings.
  - The paper used sacreBLEU 1.3.0. That it counts case, as we do, is from memory.

recipe:
  model: {pretrained: google-t5/t5-small}
  decode: {beam_size: 4, alpha: 0.6, max_length: 256}
  score: {tokenize: intl}

columns:
  en-de:
    title: BLEU, en-de, newstest2014
    recipe:
      data:
        test: {source: wmt-newstest/newstest2014.en-de.en, target: wmt-newstest/newstest2014.en-de.de}
      decode: {prefix: "translate English to German: "}
  en-fr:
    title: BLEU, en-fr, the test set of 2015
    recipe:
      data:
        test:
          source: wmt-newstest/newsdiscusstest2015.en-fr.en
          target: wmt-newstest/newsdiscusstest2015.en-fr.fr
      decode: {prefix: "translate English to French: "}

baseline: transformers
rows:
  t5-small:
    title: s2sjax, at the paper's settings
    recipe:
      decode: {length_penalty: gnmt, beam_rule: transformers, transformers_stop: never}
    published_as: T5-Small
    published: {en-de: 26.7, en-fr: 36.0}
  transformers:
    title: transformers
    recipe:
      system: transformers
      decode: {length_penalty: power, beam_rule: transformers, transformers_stop: heuristic}
  same-settings:
    title: s2sjax, at transformers' settings
    like: transformers
    recipe: {system: s2sjax}

small:
  notes:
    - The released t5-small, on the first 64 sentences of each test set.
  recipe: {test_pairs: 64}
  rows:
    t5-small: {title: "s2sjax, with the GNMT length penalty"}
