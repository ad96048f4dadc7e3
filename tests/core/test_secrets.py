import pytest

from k3repro.core.progress import log
from k3repro.core.secrets import is_secret_name, redact_json, redact_text


@pytest.mark.parametrize(
    "name", ["HF_TOKEN", "api_key", "admin-api-key", "ssl_keyfile_password", "watermark_key_b"]
)
def test_secret_names(name):
    assert is_secret_name(name)


@pytest.mark.parametrize(
    "name", ["max_total_tokens", "tokenizer_path", "num_key_value_heads", "experts_per_token"]
)
def test_ordinary_names(name):
    assert not is_secret_name(name)


@pytest.mark.parametrize(
    "text",
    [
        "serve --api-key hunter2 --port 1",
        "serve --api-key=hunter2",
        "{'api_key': 'hunter2', 'port': 1}",
        "ServerArgs(admin_api_key='hunter2')",
        "https://me:hunter2@example.org/simple",
    ],
)
def test_text_loses_its_secret(text):
    assert "hunter2" not in redact_text(text)


def test_ordinary_text_is_untouched():
    text = "--max-total-tokens 8192 --tp-size 8 at http://127.0.0.1:1/x name='a@b'"
    assert redact_text(text) == text


def test_json_loses_secrets_at_any_depth():
    value = {"states": [{"api_key": "hunter2", "max_tokens": 5}], "admin_api_key": None}
    assert redact_json(value) == {
        "states": [{"api_key": "[redacted]", "max_tokens": 5}],
        "admin_api_key": None,
    }


def test_progress_loses_the_shell_s_secrets(monkeypatch, progress):
    monkeypatch.setenv("HF_TOKEN", "hf_0123456789")
    log.info("refused %s", "hf_0123456789")
    assert progress == ["refused [redacted]"]
