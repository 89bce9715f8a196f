"""What a model does under its options, for the programs that offer it to others."""

from s2sjax.inference.task import Task
from s2sjax.pretrained.languages import TAG, Coded, code_of


class Traits:
    def __init__(self, task: Task) -> None:
        tokenizer, (source, target) = task.bundle.tokenizer, task.languages
        source, target = (
            source or task.bundle.languages.get("source"),
            target or task.bundle.languages.get("target"),
        )
        sources, targets = [], sorted(code_of(tag) for tag in tokenizer.tags if TAG.fullmatch(tag))
        if isinstance(tokenizer, Coded):
            sources = targets = sorted(map(code_of, tokenizer._codes))
            if not target and "tgt_lang" in (own := tokenizer.settings()[0]):  # it is tuned for one direction
                source, target = source or own.get("src_lang"), own["tgt_lang"]
        self.sources, self.targets = [source] if source else sources, [target] if target else targets
        self.translates, self.has_attention = task.translates, task.bundle.has_attention
        self.strategy, self.source_limit = task.search.strategy, task.bundle.source_limit
        self.beams = task.search.beam_size if self.strategy == "beam" else 1
