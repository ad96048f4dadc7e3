"""Every credential here is made up. The ordinary names are SGLang's, AITER's and their peers'."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from k3repro.core.secrets import is_secret_name, redact_forms, redact_json, redact_log, redact_text
from k3repro.machines.supervised import environment_without_secrets
from tests.doubles.credentials import MADE_UP

SECRET_NAMES = """
PGPASSWORD REDIS_PASS MYSQL_PWD DB_PW SSHPASS CLIENT_SECRET WANDB_API_KEY APIKEY OPENAI_KEY_2
AWS_SECRET_ACCESS_KEY SGLANG_S3_ACCESS_KEY_ID AWS_SESSION_TOKEN SENTRY_DSN GITHUB_PAT GPG_PASSPHRASE
AZURE_STORAGE_CONNECTION_STRING DOCKER_AUTH SLACK_WEBHOOK_URL SGLANG_DIFFUSION_SLACK_TOKEN
REDIS_CACHE_KEY AZURE_FUNCTION_KEY MS_GRAPH_TOKEN CACHE_PASS GITHUBTOKEN
S3_DUMP_KEY ROLLBAR_ERROR_TOKEN PG_DUMP_PASS SENTRY_ERROR_DSN
watermark-keys redis-pass accessToken privateKey X-Amz-Signature
"""
ORDINARY_NAMES = """
max-total-tokens tokenizer-path bucket-time-to-first-token kt-max-deferred-experts-per-token
prefill-delayer-max-delay-passes enable-forward-pass-metrics hicache-storage-key-scheme ssl-keyfile
decoupled-spec-connect-endpoints custom-sigquit-handler SGLANG_PREFILL_DELAYER_MAX_DELAY_PASSES
SGLANG_LOG_DECODE_GRAPH_KEY SGLANG_USE_AITER_FP8_PER_TOKEN SGLANG_SYNC_TOKEN_IDS_ACROSS_TP
SGLANG_ROUTING_KEY_POLICY_DEBUG_LOG SGLANG_DEEPEP_NUM_MAX_DISPATCH_TOKENS_PER_RANK
AITER_BYPASS_TUNE_CONFIG CUDA_DEVICE_MAX_CONNECTIONS NCCL_IB_PKEY L2_BYPASS TOKENIZERS_PARALLELISM
MLIR_DUMP_PASS UCX_ERROR_SIG PWD OLDPWD SSH_AUTH_SOCK XAUTHORITY eos_token max_new_token num_key_value_heads
"""


@pytest.mark.parametrize("name", SECRET_NAMES.split())
def test_a_name_gives_its_value_away(name):
    for form in ("{}={}", "x --{} {} y", "{{'{}': '{}'}}", '{{\\"{}\\": \\"{}\\"}}', "--env={}={}"):
        assert redact_text(form.format(name, MADE_UP)) == form.format(name, "[redacted]")


def test_ordinary_names_hide_nothing():
    assert [name for name in ORDINARY_NAMES.split() if is_secret_name(name)] == []


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://app:{}@db:5432/x",
        "redis://:{}@cache",
        "https://me:a@{}@example.org/x",
        "https://me:a/b#{}@example.org/x",
        "https://{}@example.org",
        "app:{}@tcp(db:3306)/x",
        "host=db password={} dbname=x",
        "Server=db;UID=app;PWD={};Encrypt=yes",
        "Server=db;Pwd={{{}}};",
        "AccountName=a;AccountKey={}==;EndpointSuffix=x",
        "https://example.org/x?sv=2024&sig={}&sp=r",
        "https://example.org/x?X-Amz-Credential={}%2Fus&X-Amz-Expires=60",
        "https://example.org/x?api_key={}",
        "https://example.org/x?code={}",
        "Authorization: Bearer {} was sent",
        "authorization: Basic {}",
        "OTEL_EXPORTER_OTLP_HEADERS=authorization=Token {}",
        "-H 'X-Api-Key: {}' x",
        "Cookie: a=1; session={}",
        "  password: {}\n  user: me",
        "REDIS_PASS: {}",
        "Authorization: ApiKey {}",
        "aws_secret_access_key = {}",
        "api-key: {}",
        "x-api-key:{}",
        "curl -H 'api-key:{}'",
        "PRIVATE-TOKEN:{}",
        "{{user:bob,password:{}}}",
        "password = 'a b {}'",
        "PGPASSWORD='a b {}' psql",
        "['--api-key', '{}']",
        "got hf_{0}{0}.",
        "got ghp_{0}{0}{0}",
        "got sk-proj-{0}{0}",
        "eyJ{0}.eyJ{0}.{0}",
        "https://hooks.slack.com/services/T0/B0/{}",
        "-----BEGIN RSA PRIVATE KEY-----\n{0}\n{0}\n-----END RSA PRIVATE KEY-----",
    ],
)
def test_a_form_gives_it_away(form):
    redacted = redact_text(form.format(MADE_UP))
    assert MADE_UP not in redacted
    assert redact_text(redacted) == redacted


def test_what_stands_beside_a_credential_stays():
    text = f"https://example.org/x?a=1&sig={MADE_UP}&b=2, Args(api_key={MADE_UP}, port=1)"
    assert redact_text(text) == text.replace(MADE_UP, "[redacted]")


@pytest.mark.parametrize(
    "text",
    [
        "[2026-01-02 03:04:05 TP0] Prefill batch, #new-token: 16, #token: 160, token usage: 0.10",
        "Decode batch, #running-req: 4, #full token: 1234, accept len: 2.5",
        "ServerArgs(api_key=None, admin_api_key=None, max_total_tokens=4096, eos_token='</s>')",
        "server.env.HF_TOKEN: a recipe is stored with its results",
        "SGLANG_ENABLE_NORM_PASS=1 PWD=/srv/run PGPASSWORD=${PGPASSWORD} --env=PGPASSWORD",
        "docker://lmsysorg/sglang:v0.5@sha256:0123 image:tag@sha256:0123 http://h:80/a@b",
        "hf_hub_download_with_a_rather_long_name failed; Basic authentication is off",
        "KeyError: missing key: weight",
        "-v /data/hf_token:/run/hf_token -v /data/x-token:/run/t -v hf_token:/run/t",
        "--volume=/home/me/.aws/credentials:/srv/.aws/credentials:ro",
        "PYTHONPATH=/opt/my_auth:/opt/lib",
        "--set seed: write it as KEY=VALUE, such as --set seed=1",
        "    ranked = sorted(rows, key=lambda row: row.score)",
    ],
)
def test_ordinary_text_stays(text):
    assert redact_text(text) == text


def test_a_log_keeps_its_tensors_and_token_ids():
    text = f"key='model.layers.0.w' token=151643 password=123456 /x?key={MADE_UP}"
    assert redact_log(text) == text.replace(MADE_UP, "[redacted]").replace("123456", "[redacted]")
    for line in ("redis_pass=481516", "--db-pw 481516", "session_token=481516"):
        assert "4815" not in redact_log(line)


def test_a_passed_word_takes_no_other_variable_from_the_server(monkeypatch):
    monkeypatch.setattr("k3repro.core.secrets._passed", {"ubuntu"})
    monkeypatch.setenv("LD_LIBRARY_PATH", "/home/ubuntu/lib")
    assert environment_without_secrets()["LD_LIBRARY_PATH"] == "/home/ubuntu/lib"


def test_a_command_line_in_json_loses_its_secret():
    words = ["--redis-pass", MADE_UP, "--api-key", "--tp-size", "8"]
    assert redact_json(words) == ["--redis-pass", "[redacted]", *words[2:]]


@given(st.lists(st.sampled_from([*"=:;?&@/'\" \n{}\\a1", "://", "key", "--pwd", "Bearer "])))
def test_any_text_can_be_redacted_and_keeps_its_lines(parts):
    text = "".join(parts)
    assert redact_forms(text).count("\n") == text.count("\n")
