"""A policy file that may have no network yet."""

from pathlib import Path

from reflexarc.runtime.files.policy import FORMAT, Policy, parse_policy
from reflexarc.runtime.files.toml_file import in_file, parse_toml, read_text


def load_untrained(path: Path) -> Policy:
    text = read_text(path)
    with in_file(path):
        is_untrained = not parse_toml(text, FORMAT).keys() & {"network", "safety"}
    return parse_policy(text + '\n[network]\nfile = "untrained.onnx"\n' * is_untrained, path)
