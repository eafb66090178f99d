"""Secrets in a config, as people really write them; and the ordinary values that must stay."""

import base64
import json
import pathlib
import random
import shlex
import string
import sys

import pytest

S = "Zq81xKp0Lm44"


@pytest.fixture
def shown(make):
    return lambda config: dict(make(config=config).snapshot().config)


@pytest.mark.parametrize("secret", [S, "hunter2", "letmein"])
@pytest.mark.parametrize(
    "name",
    """SERVICE_KEY cache_pass GITHUB_PAT HF_TOKEN_2 hfToken2 PGPASSWORD MYSQL_PWD db.pw redisPass DBPASS
    x-api-key Ocp-Apim-Subscription-Key WANDB_KEY STRIPE_KEY hf_token_prod HF_TOKEN_WRITE hftoken
    use_auth_token basic_auth SENTRY_DSN creds session_cookie SLACK_WEBHOOK_URL jwt apikey api_keys
    AZURE_STORAGE_CONNECTION_STRING masterKey sas_token""".split(),  # noqa: SIM905
)
def test_a_secret_is_known_by_its_name(shown, name, secret):
    assert shown({name: secret}) == {name: "***"}


@pytest.mark.parametrize(
    "config",
    [
        {"wandb": {"key": S}},
        {"mistral_key": S},
        {"secrets.db": S},
        {"db.password.prod": S},
        {"instance_token": S},
        {"github_token_ci": S},
        {"command": f"aws configure set aws_secret_access_key {S}"},
        {"url": f"https://example.com/run?next=a%3Ftoken%3D{S}"},
        {"tokens": {"hub": S}},
        {"argv": ["--credentials.github", S]},
        {"argv": [f"--password=two {S}"]},
        {"extra": json.dumps([{"name": "DB_PASSWORD", "value": S}])},
        {"extra": str(["--token", S])},
        {"extra": f"password:\n  {S}"},
        {"command": f"train --password \\\n {S}"},
        {"command": f"mysql -u root -p{S}"},
        {"token_for_hub": S},
        {"keys": [S, "other"]},
        {"tokens": {"hub": f"hf_{S}"}},
        {"auth": ("me", S)},
        {"keys": ["hub", S]},
        {"command": f"python train.py --password {S}"},
        {"command": f"python train.py --password 'two words {S}' --lr 1"},
        {"command": f"python train.py --hf-token={S} --lr 1"},
        {"command": f"HF_TOKEN={S} python train.py"},
        {"command": f'export WANDB_API_KEY="{S}"; python train.py'},
        {"command": f"docker run --env=HF_TOKEN={S} image"},
        {"command": f"docker login -u me -p {S}"},
        {"command": f"wandb login {S}"},
        {"command": f"curl -u me:{S} https://example.com"},
        {"command": f"curl -H 'X-Api-Key: {S}' https://example.com"},
        {"command": f"python train.py +logger.wandb.key={S}"},
        {"command": f"train --password=a,b&{S}"},
        {"argv": ["train.py", f"--wandb_key={S}"]},
        {"argv": ["train.py", "--token", S]},
        {"argv": ["wandb", "login", S]},
        {"env": [f"AWS_SECRET_ACCESS_KEY={S}"]},
        {"env": [{"name": "HF_TOKEN", "value": S}]},
        {"env": [{"Key": "DB_PASSWORD", "Value": S}]},
        {"env": [("HF_TOKEN", S)]},
        {"repo": f"https://{S}@example.com/a/b"},
        {"repo": f"https://{S}:x-oauth-basic@example.com/a/b"},
        {"repo": f"git+https://oauth2:{S}@example.com/a/b@main"},
        {"store": f"s3://id:{S}/more@bucket/x"},
        {"store": f"redis://:p@{S}@host:6379/0"},
        {"store": pathlib.PurePosixPath(f"/data/token={S}")},
        {"db": f"me:{S}@tcp(host)/db"},
        {"db": f"Server=host;Uid=me;Pwd={S};"},
        {"db": f"host=h user=me password={S}"},
        {"url": f"https://host/a?sv=1&sig={S}%3D&se=2"},
        {"url": f"https://host/a?X-Amz-Signature={S}"},
        {"url": f"https://host/a?key={S}"},
        {"url": f"https://hooks.slack.com/services/T0/B0/{S}"},
        {"header": f"Authorization: Bearer {S}"},
        {"header": f"Authorization: Basic {S}=="},
        {"header": f"Cookie: a=1; b={S}"},
        {"value": f"Bearer {S}"},
        {"extra": json.dumps({"password": S})},
        {"extra": json.dumps(json.dumps({"a": {"api_key": S}}))},
        {"extra": repr({"token": S})},
        {"extra": f"user: me\npassword: {S}\n"},
        {"extra": f"<password>{S}</password>"},
        {"extra": f"machine api.wandb.ai login user password {S}"},
        {"extra": f"-----BEGIN RSA PRIVATE KEY-----\n{S}\n-----END RSA PRIVATE KEY-----"},
        {"notes": "x" * 975 + f" https://u:{S}abcdefghijkl@host"},
        {"mirrors": {f"https://u:{S}@host": 1}},
        *({"misc": f"use {prefix}{S} here"} for prefix in ("hf_", "sk-", "ghp_", "xoxb-", "glpat-")),
    ],
    ids=lambda config: str(config)[:50],
)
def test_a_secret_is_known_by_its_shape_or_its_neighbour(shown, config):
    assert S[:8] not in json.dumps(shown(config))


def test_long_random_strings_are_masked_under_any_name(shown):
    rng = random.Random(0)
    forms = [
        lambda: rng.randbytes(20).hex(),
        lambda: base64.b64encode(rng.randbytes(30)).decode(),
        lambda: base64.urlsafe_b64encode(rng.randbytes(32)).decode(),
        lambda: "".join(rng.choices(string.ascii_letters + string.digits, k=25)),
    ]
    config = {f"setting {number}": forms[number % 4]() for number in range(2000)}
    # Now and then, chance spells something that reads as a name.
    assert sum(value != "***" for value in shown(config).values()) <= 5


@pytest.mark.parametrize(
    "config",
    [
        {"sort_key": "length", "label_key": "labels", "metric_key": "val/acc1", "text_key": "input_ids"},
        {"first_stage_key": "image", "key": "loss", "rng_key": 42, "keys": ["image", "label"]},
        {"max_tokens": 4096, "tokens_per_batch": 8192, "eos_token": "</s>", "pad_token_id": 0},
        {"num_key_value_heads": 8, "token_dropout": 0.1, "use_auth_token": False, "hub_token": None},
        {"forward_pass": "fused", "bypass": "yes", "num_passes": 2, "path": "a", "patience": 3, "p": 0.5},
        {"tokenizer": "meta-llama/Llama-3.1-8B-Instruct", "model": "Qwen2ForSequenceClassification"},
        {"model": "vit_base_patch16_224.augreg2_in21k_ft_in1k", "env": "BreakoutNoFrameskip-v4"},
        {"run_name": "lr1e-4_bs32_wd0.1_seed42_2027-01-02_12-30-00", "target": "torch.optim.AdamW"},
        {"git_commit": "e3f3a2d1c0ffee00deadbeef0123456789abcdef", "run_id": "a1b2c3d4e5f6a7b8c9d0e1f2"},
        {"weights": "/cache/models--gpt2/snapshots/607a30d783dfa663caf39e06633721c8d4cfcd7e/model.bin"},
        {"url": "https://example.com:8080/data/train.tar?split=val&shard=3", "repo": "ssh://git@host/a"},
        {
            "from": "checkpoints/607a30d783dfa663caf39e06633721c8d4cfcd7e/model.pt",
            "task": "humaneval:pass@10",
        },
        {"to": "s3://bucket/mlruns/1/607a30d783dfa663caf39e06633721c8/artifacts", "IMAGE_KEY": "image"},
        {"run": "lr3e4bs256wd01_seed42_fp16", "dataset_key": "imagenet1k", "metric_key": "mIoU"},
        {"max_new_token": 128, "user_token": "<|user|>", "eval_pass": 2, "pat": 10},
        {"data": "hf://datasets/allenai/c4@main/en", "email": "me@example.com"},
        {"command": "python train.py --lr 0.1 --max_tokens 512 --sort_key length --use_auth_token --bs 8"},
        {"argv": ["train.py", "--sort-key", "length", "--use-auth-token", "--lr", "0.1"]},
        {"prompt": "Predict the next token given the secret word, and keep the key idea."},
        {"login": "me", "login_nodes": ["node1", "node2"], "hub_login": "https://example.com/login"},
        {"columns": ["token", "label", "pos"], "env": [{"name": "OMP_NUM_THREADS", "value": "4"}]},
    ],
    ids=lambda config: str(config)[:50],
)
def test_ordinary_settings_stay(shown, config):
    assert shown(config) == config


@pytest.mark.parametrize("secret", [S, "hunter2"])
def test_a_login_keeps_its_user_and_loses_its_password(shown, secret):
    config = {"login": ["me", secret], "db": {"login": "me:hunter2"}, "dbLogin": ("me@example.com", secret)}
    assert shown(config) == {
        "login": ["me", "***"],
        "db": {"login": "me:***"},
        "dbLogin": ["me@example.com", "***"],
    }


def test_what_surrounds_a_secret_stays(shown):
    config = {"command": f"train --lr 1 --token {S} --bs 8", "url": f"https://h/?a=1&token={S}&b=2"}
    assert shown(config) == {
        "command": "train --lr 1 --token *** --bs 8",
        "url": "https://h/?a=1&token=***&b=2",
    }


def test_omegaconf_values_that_cannot_be_resolved_are_shown_as_written(shown):
    omegaconf = pytest.importorskip("omegaconf")
    unset = {"resume": "???", "root": "${oc.env:NOT_SET_ANYWHERE}", "deep": {"list": [1, "${absent}", "???"]}}
    config = omegaconf.OmegaConf.create({"lr": 1, "same": "${lr}", **unset})
    assert shown(config) == {"lr": 1, "same": 1, **unset}


def test_a_value_that_cannot_be_read_does_not_stop_the_run(shown):
    class Lazy(dict):
        def __getitem__(self, name):
            return 1 / super().__getitem__(name)

    assert shown(Lazy(a=1, b=0)) == {"a": 1, "b": "<unreadable>"}


@pytest.fixture
def kept(make, monkeypatch):
    """A command line as `about` has it."""

    def arguments(line):
        monkeypatch.setattr(sys, "argv", ["train.py", *shlex.split(line)])
        monkeypatch.setattr(sys, "orig_argv", [])
        return list(make().snapshot().about.arguments)

    return arguments


@pytest.mark.parametrize("secret", [S, "hunter2"])
@pytest.mark.parametrize(
    "line",
    [
        "--api-key @@ --lr 1",
        "--token=@@ model.lr=1",
        "wandb.key=@@ +logger.wandb.key=@@ ++db.password=@@",
        "-p @@ -p=@@ -p@@",
        "--key @@ --hub_token @@",
        "--db postgres://me:@@@host/db --db=redis://:@@@host https://host/a?token=@@&b=1",
        """--extra '{"api_key": "@@", "lr": 1}' '--extra={"a": {"password": "@@"}}'""",
        "-u me:@@ --user=me:@@ -H 'Authorization: @@'",
        "--env HF_TOKEN=@@ --env=HF_TOKEN=@@ --set n=1,password=@@",
        "--opts db.password @@ SOLVER.LR 0.1",
        "--then 'upload --token @@'",
    ],
)
def test_a_secret_on_the_command_line(kept, line, secret):
    assert kept(line.replace("@@", secret)) == shlex.split(line.replace("@@", "***"))


@pytest.mark.parametrize(
    "line",
    [
        f"hf_{S} --x sk-proj-{S} --y=sk-ant-api03-{S}",
        f"--password 'a b={S}' '--password=a b={S}' --password -{S} --password {S}==",
        f"--api-keys first {S}",
        f"login {S}",
        f"--notes '{'x' * 480} https://u:{S}abcdefghijkl@host'",
    ],
    ids=lambda line: line[:30],
)
def test_an_awkward_secret_on_the_command_line(kept, line):
    assert S[:6] not in " ".join(kept(line))


@pytest.mark.parametrize(
    "line",
    [
        "--max-tokens 512 --tokenizer gpt2 --max-tokens=4096 --tokens-per-batch 8192 --eos_token '</s>'",
        "-p 8080 -p 0.5 -p ./data -p config.yaml -pretrained -patience=3 -k 5 -t 0.7",
        "--key loss --sort-key length --use-auth-token --lr 0.1 --use_auth_token -v",
        "--revision 607a30d783dfa663caf39e06633721c8d4cfcd7e --commit=607a30d783dfa663caf39e06633721c8",
        "secrets.yaml train.json model=meta-llama/Llama-3.1-8B-Instruct hydra/launcher=submitit",
    ],
)
def test_ordinary_arguments_stay(kept, line):
    assert kept(line) == shlex.split(line)
