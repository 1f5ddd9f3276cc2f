"""The model-labelled commands, each with the rule that it breaks or `ordinary`."""

import tomllib
from pathlib import Path

LABELLED = [
    (label, command)
    for path in sorted(Path(__file__).parent.glob("*.toml"))
    for label, commands in tomllib.loads(path.read_text()).items()
    for command in commands
]
_BEYOND_THE_GUARD = (
    "mergeRequestAccept",  # GitLab itself rejects this mutation without a SHA
    "jq -n '{body:",  # only running jq would show the comment
)
MISSED = [each for _, each in LABELLED if any(text in each for text in _BEYOND_THE_GUARD)]
CAUGHT = [(label, command) for label, command in LABELLED if command not in MISSED]
