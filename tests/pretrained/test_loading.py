"""Where a checkpoint's files come from, which are refused, and what is said of its settings."""

import fnmatch
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

import s2sjax
from s2sjax import UserError
from s2sjax.pretrained.description import Description
from s2sjax.pretrained.hub import find_folder, has_safetensors
from s2sjax.pretrained.weights import read_weights


def assert_same_weights(folder, original, **tolerance):
    found, expected = (read_weights(Description(each)) for each in (folder, original))
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], **{"rtol": 0} | tolerance)


def pickled(folder, content, **settings):
    (folder / "model.safetensors").unlink()
    torch.save(content, folder / "pytorch_model.bin", **settings)
    return folder


def test_shards_of_bfloat16_weights_load(checkpoint, copy):
    folder = copy("bart")
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(checkpoint("bart")[0], dtype=torch.bfloat16)
    (folder / "model.safetensors").unlink()
    model.save_pretrained(folder, max_shard_size="8KB")
    assert len(list(folder.glob("*.safetensors"))) > 1
    assert_same_weights(folder, checkpoint("bart")[0], rtol=2**-8)


@pytest.mark.parametrize(("family", "zipped"), [("marian", False), ("t5-1.1", True)])
def test_pickled_weights_load_in_both_of_pytorchs_formats(checkpoint, copy, family, zipped):
    original, model, _ = checkpoint(family)
    assert_same_weights(
        pickled(copy(family), model.state_dict(), _use_new_zipfile_serialization=zipped), original
    )


def test_a_pickle_that_would_call_something_is_refused(copy, tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "touched",)

    with pytest.raises(UserError, match="holds more than weights"):
        s2sjax.load(pickled(copy("t5"), {"shared.weight": Touch()}))
    assert not (tmp_path / "touched").exists()


@pytest.fixture
def hub(checkpoint, copy, tmp_path, monkeypatch):
    """A repository with a pickle on its main branch, and pull requests that add safetensors."""
    original, model, _ = checkpoint("t5")
    branches = {None: pickled(copy("t5"), model.state_dict())}
    branches |= {f"refs/pr/{i}": original for i in (1, 2, 3)}
    # A stranger's, one for an older commit, and the right one.
    requests = {1: ("stranger", "None"), 2: ("SFconvertbot", "older"), 3: ("SFconvertbot", "None")}
    fetched = []

    def snapshot(_, revision, allow_patterns):
        if revision not in branches:
            httpx = huggingface_hub.utils.httpx
            response = httpx.Response(404, request=httpx.Request("GET", "/"))
            raise huggingface_hub.errors.RevisionNotFoundError("404", response=response)
        (folder := tmp_path / "snapshots" / str(revision)).mkdir(parents=True, exist_ok=True)
        for path in branches[revision].iterdir():
            if any(fnmatch.fnmatch(path.name, pattern) for pattern in allow_patterns):
                shutil.copy(path, folder)
                fetched.append((revision, path.name))
        return folder

    calls = {
        "snapshot_download": snapshot,
        "hf_hub_download": lambda name, file, revision: snapshot(name, revision, [file]) / file,
        "model_info": lambda _, revision: SimpleNamespace(
            sha=str(revision),
            siblings=[SimpleNamespace(rfilename=p.name) for p in branches[revision].iterdir()],
        ),
        "get_repo_discussions": lambda *_, **__: [
            SimpleNamespace(author=author, status="open", git_reference=f"refs/pr/{i}")
            for i, (author, _) in requests.items()
        ],
        "list_repo_commits": lambda _, revision: [
            None,
            SimpleNamespace(commit_id=requests[int(revision[-1])][1]),
        ],
    }
    for name, call in calls.items():
        monkeypatch.setattr(huggingface_hub, name, call)
    (branches[None] / "modeling.py").write_text("")
    return SimpleNamespace(requests=requests, fetched=fetched, original=original)


def test_a_repository_with_no_safetensors_gives_its_pickle_and_no_code(hub):
    assert_same_weights(find_folder("some/model"), hub.original)
    assert (None, "pytorch_model.bin") in hub.fetched and (None, "modeling.py") not in hub.fetched


def test_without_pytorch_only_the_hubs_own_conversion_of_the_same_commit_is_used(hub, monkeypatch):
    monkeypatch.setattr("importlib.metadata.version", lambda _: "2.5.1")
    assert find_folder("some/model").match("refs/pr/3") and has_safetensors("some/model")
    del hub.requests[3]
    with pytest.raises(UserError, match=r"pip install 'torch>=2\.6'"):
        find_folder("some/model")
    assert not has_safetensors("some/model") and has_safetensors("some/model@refs/pr/1")
    assert (None, "pytorch_model.bin") not in hub.fetched


def test_a_conversion_is_found_again_offline_and_another_pull_request_is_only_offered(
    checkpoint, tmp_path, monkeypatch
):
    original, repository = checkpoint("t5")[0], tmp_path / "models--some--model"
    main, converted = (repository / "snapshots" / (digit * 40) for digit in "12")
    shutil.copytree(original, main, ignore=shutil.ignore_patterns("*.safetensors"))
    shutil.copytree(original, converted)
    (repository / "refs/refs/pr").mkdir(parents=True)
    (repository / "refs/main").write_text(main.name)
    (repository / "refs/refs/pr/3").write_text(converted.name)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr("s2sjax.pretrained.hub.has_torch", lambda: False)

    with pytest.raises(UserError, match=r"once online, or name the cached some/model@refs/pr/3$"):
        find_folder("some/model")
    with monkeypatch.context() as online:
        online.setattr("s2sjax.pretrained.hub._conversion", lambda *_, **__: "refs/pr/3")
        assert find_folder("some/model") == converted
    assert find_folder("some/model") == converted
    assert not huggingface_hub.scan_cache_dir(tmp_path).warnings

    shutil.copytree(main, newer := main.with_name("3" * 40))
    (repository / "refs/main").write_text(newer.name)
    with pytest.raises(UserError, match="cannot be asked for its conversion"):
        find_folder("some/model")


@pytest.mark.parametrize(
    ("config", "stale"), [({}, True), ({"tie_word_embeddings": False}, False), ({"s2sjax": {}}, False)]
)
def test_marians_stale_output_table_gives_way_to_the_shared_one(checkpoint, copy, config, stale):
    folder, head = copy("marian", config=config), torch.rand_like(checkpoint("marian")[1].lm_head.weight)
    path = folder / "model.safetensors"
    path.write_bytes(
        safetensors.torch.save(safetensors.torch.load(path.read_bytes()) | {"lm_head.weight": head})
    )
    if stale:
        assert_same_weights(folder, checkpoint("marian")[0])
    else:
        np.testing.assert_array_equal(read_weights(Description(folder))["output.weight"], head)


def test_a_revision_is_fetched_or_named_as_unknown(hub):
    assert_same_weights(find_folder("some/model@refs/pr/1"), hub.original)
    assert {revision for revision, _ in hub.fetched} == {"refs/pr/1"}
    with pytest.raises(UserError, match="some/model has no branch, tag or commit 'v9'"):
        find_folder("some/model@v9")


def test_a_mistyped_folder_is_not_looked_for_on_the_hub(tmp_path, monkeypatch):
    monkeypatch.delattr("s2sjax.pretrained.hub._download")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    for name in ("rnu", "runs/typo", "./a/b", "a/b/c", "runs@main", "a/b@"):
        with pytest.raises(UserError, match="no such folder"):
            s2sjax.load(name)


def cut(path):
    path.write_bytes(path.read_bytes()[:-100])


def changed(**keys):
    return lambda path: path.write_text(json.dumps(json.loads(path.read_text()) | keys))


def untie(path):
    tables = {f"model.{half}.embed_tokens.weight": torch.rand(90, 16) for half in ("encoder", "decoder")}
    path.write_bytes(safetensors.torch.save(safetensors.torch.load(path.read_bytes()) | tables))


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("config.json", changed(model_type="gpt2"), "architecture 'gpt2'; the supported ones are t5, mt5, "),
        ("config.json", changed(encoder_layers=3), "lack model.encoder.layers.2"),
        ("config.json", changed(encoder_ffn_dim=25), "has a shape that config.json does not describe"),
        ("config.json", cut, "not valid JSON"),
        ("generation_config.json", changed(eos_token_id=90), "eos_token_id in .* is 90, .* has 90 tokens"),
        ("generation_config.json", changed(decoder_start_token_id=-1), "decoder_start_token_id in .* is -1"),
        ("model.safetensors", cut, "model.safetensors is cut off"),
        ("model.safetensors", Path.unlink, "has no weights"),
        ("model.safetensors", untie, "separate source and target embeddings"),
        ("tokenizer.json", cut, "tokenizer .* is damaged"),
    ],
)
def test_a_checkpoint_that_cannot_be_used_is_refused_with_the_cause(copy, name, damage, message):
    damage((folder := copy("bart")) / name)
    with pytest.raises(UserError, match=message):
        s2sjax.load(folder)


@pytest.mark.parametrize(("family", "closing"), [("bart", ["</s>"]), ("mbart", ["</s>", "en_XX"])])
def test_a_source_past_the_models_positions_is_cut_only_on_request(checkpoint, family, closing):
    folder, _, tokenizer = checkpoint(family)
    model = s2sjax.load(folder, target_language="fr")
    with pytest.raises(UserError, match="reads at most 64"):
        model.generate(["cat " * 70])
    [ids] = model.tokenize(["cat " * 70], truncate=True).ids.tolist()
    assert len(ids) == 64 and tokenizer.convert_ids_to_tokens(ids[-len(closing) :]) == closing


@pytest.mark.parametrize(
    ("stated", "tagged", "expected"),
    [
        (("en", "de"), False, ("en", "de")),
        (("en", "fr"), True, ("en", None)),
        (("ROMANCE", "en"), False, (None, "en")),
    ],
)
def test_marian_knows_the_single_languages_that_its_tokenizer_names(copy, stated, tagged, expected):
    folder = copy("marian", tokenizer_config=dict(zip(("source_lang", "target_lang"), stated, strict=True)))
    if not tagged:
        (folder / "vocab.json").write_text((folder / "vocab.json").read_text().replace(">>fr<<", "fr!"))
    described = Description(folder)
    assert (described.languages.get("source"), described.languages.get("target")) == expected
    assert "source_language" not in described.decode_options  # which a fine-tune would inherit


def test_t5s_own_keys_for_its_activation_prevail_as_in_transformers(copy):
    folder = copy("t5-1.1", config={"feed_forward_proj": "relu", "dense_act_fn": "gelu"})
    theirs = transformers.AutoConfig.from_pretrained(folder)
    ours = Description(folder).model_config(own_output=True).encoder
    assert (ours.activation, ours.gated) == (theirs.dense_act_fn, theirs.is_gated_act) == ("gelu", True)


def test_the_old_way_to_force_the_first_token_is_honoured(copy):
    folder = copy("bart", config={"force_bos_token_to_be_generated": True})
    (folder / "generation_config.json").unlink()
    theirs = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder).generation_config
    assert Description(folder).decode_options["forced_first_token"] == theirs.forced_bos_token_id == 0


def test_every_setting_that_is_ignored_is_named_and_no_other(checkpoint, copy, caplog):
    idle = {"num_beam_groups": 1, "top_k": 50, "use_cache": False, "num_beams": 2}
    folder = copy(
        "bart",
        generation_config=idle | {"typical_p": 0.5, "temperature": 0.7, "invented": 3},
        config={"min_length": 9, "max_length": 20, "num_beams": 4, "encoder_layerdrop": 0.1},
        tokenizer_config={"do_lower_case": True},
    )
    for description in map(Description, (checkpoint("bart")[0], folder)):
        description.warn_before_use()
        description.warn_before_training()
    assert [message.partition(": ")[2] for message in caplog.messages] == [
        "typical_p, temperature, invented, min_length in config.json, its tokenizer's do_lower_case",
        "encoder_layerdrop",
    ]
