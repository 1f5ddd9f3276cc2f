"""The files in docs/examples."""

from pathlib import Path

import yaml

EXAMPLES = Path(__file__).parents[1] / "docs" / "examples"


def example(name):
    return yaml.safe_load((EXAMPLES / name).read_text())


def manifests(kind):
    files = sorted((EXAMPLES / "kubernetes").iterdir())
    objects = (each for file in files for each in yaml.safe_load_all(file.read_text()))
    return [each for each in objects if each["kind"] == kind]
