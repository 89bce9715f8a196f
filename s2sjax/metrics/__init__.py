"""Scores of generated text: BLEU, chrF, ROUGE and measures of variety."""
