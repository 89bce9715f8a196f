title: Quality against speed in decoding
paper: The base model of Vaswani et al. 2017, under the searches of Wu et al. 2016 and Holtzman et al. 2020
like: ../vaswani2017/table3.yaml
notes:
  - One model, on newstest2013. The only published figure is that of Vaswani et al.'s Table 3.
  - BLEU is that of their get_ende_bleu.sh, on Moses tokens with compounds split.
  - &settings Beams use the GNMT length penalty with alpha 0.6. The rows that vary alpha have a beam of 4.
  - Speed is from text to text, in batches of 128 on each device, once the search is compiled.

recipe: {timed_passes: 3}

columns:
  bleu: {title: BLEU}
  distinct: {title: Distinct bigrams (%), metric: distinct-2}
  speed: {title: Sentences a second, metric: speed}

baseline: greedy
rows:
  greedy: {title: Greedy, recipe: {decode: {strategy: greedy}}}
  beam-1: {title: Beam 1, series: &beams Beams of 1 to 10, recipe: {decode: {beam_size: 1}}}
  beam-2: {title: Beam 2, series: *beams, recipe: {decode: {beam_size: 2}}}
  beam-3: {title: Beam 3, series: *beams, recipe: {decode: {beam_size: 3}}}
  beam-4: {title: Beam 4, series: *beams, recipe: {decode: {beam_size: 4}}, published: {bleu: 25.8}}
  beam-5: {title: Beam 5, series: *beams, recipe: {decode: {beam_size: 5}}}
  beam-6: {title: Beam 6, series: *beams, recipe: {decode: {beam_size: 6}}}
  beam-7: {title: Beam 7, series: *beams, recipe: {decode: {beam_size: 7}}}
  beam-8: {title: Beam 8, series: *beams, recipe: {decode: {beam_size: 8}}}
  beam-9: {title: Beam 9, series: *beams, recipe: {decode: {beam_size: 9}}}
  beam-10: {title: Beam 10, series: *beams, recipe: {decode: {beam_size: 10}}}
  alpha-0.0: {title: Alpha 0.0, series: &alphas Beam 4 at other alphas, recipe: {decode: {alpha: 0.0}}}
  alpha-0.3: {title: Alpha 0.3, series: *alphas, recipe: {decode: {alpha: 0.3}}}
  alpha-1.0: {title: Alpha 1.0, series: *alphas, recipe: {decode: {alpha: 1.0}}}
  alpha-1.5: {title: Alpha 1.5, series: *alphas, recipe: {decode: {alpha: 1.5}}}
  sample: {title: Sampling, recipe: {decode: {strategy: sample}}}
  temperature: {title: Temperature 0.7, recipe: {decode: {temperature: 0.7}}}
  top-k: {title: Top-k 10, recipe: {decode: {top_k: 10}}}
  top-p: {title: Top-p 0.9, recipe: {decode: {top_p: 0.9}}}
  mbr:
    title: MBR among 8 samples at top-p 0.9
    recipe: {decode: {top_p: 0.9, mbr: true, samples: 8}, timed_passes: 1}

plots:
  speed: {y: bleu, x: speed}

small:
  paper: the searches of Wu et al. 2016 and Holtzman et al. 2020
  notes:
    - One Transformer of 3 + 3 layers and width 96, on the validation set of Multi30k, English to German.
    - *settings
    - Speed is from text to text, in batches of 32 on each device, once the search is compiled.
  recipe:
    train: {steps: 800, checkpoint_every: 200}
