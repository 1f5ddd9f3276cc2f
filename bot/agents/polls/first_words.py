"""A command's first word, if it is safe to print.

No pattern tells a pasted password from a program's name, so only known names are printed.
"""

import re

from bot.agents.guard.grammar import ASSIGNMENT, Parser
from bot.agents.guard.words import MARK, Unreadable

_NAMES = """
: . [ [[ alias break case cd command declare echo eval exec exit export false for function if kill
local printf pushd pwd read set source test time trap true type ulimit umask unset until wait while
awk base64 basename bash bat bc cat chmod chown cmp column comm cp cut date dd df diff dirname du
egrep env fd file find free grep gunzip gzip head hexdump hostname id jq less ln ls lsof man md5sum
mkdir mktemp more mount mv nice nl nohup nproc od open paste patch perl pgrep pidof pkill printenv
ps readlink realpath rg rm rmdir sed seq setsid sh sha256sum sleep sort stat strace strings su sudo
tac tail tar tee timeout tmux top touch tr tree uname uniq unzip uptime vim watch wc which whoami
xargs xxd yq zcat zip zsh
curl dig gpg http ip nc netstat nslookup openssl ping rsync scp ss ssh ssh-keygen wget xh
gh git gitlab glab hg pinmerge pre-commit svn
ansible ansible-playbook argocd aws az docker docker-compose flux gcloud gsutil helm journalctl k
k3d kind kubectl kubectx kubens kustomize minikube nvidia-smi oc podman promtool pulumi sops stern
systemctl terraform terragrunt tofu vault
apk apt apt-get brew conda dnf dpkg micromamba nix yum
alembic black coverage flake8 hatch mypy pip pipx poetry pylint pyright pytest python ruff tox uv
uvicorn uvx
bun deno eslint jest node npm npx playwright pnpm prettier tsc vite vitest yarn
bazel bundle cargo cc clang cmake composer ctest dotnet elixir g++ gcc gdb gem go gofmt
golangci-lint gradle gradlew java javac just make meson mix mvn ninja php rails rake rspec ruby
rustc rustup shellcheck swift task xcodebuild
mongosh mysql pg_isready psql redis-cli sqlite3
"""
_KNOWN = frozenset(_NAMES.split())
_BEFORE_A_WORD = re.compile(r"(?:[\s;&|(!]|\{\s|\\\n|#.*)*")
_ENOUGH = 8192


def first_word(command: str) -> str:
    """The first program or keyword after any assignments, or a class such as `(path)`."""
    parser, word = Parser(command[:_ENOUGH]), None
    try:
        while word is None or ASSIGNMENT.match(word.replace(MARK, "")):
            parser.match(_BEFORE_A_WORD)
            assigned, word = word is not None, parser.word()
            if word is None:
                return "(assignment)" if assigned else "(other)"
    except (Unreadable, RecursionError):
        return "(other)"
    name = re.sub(r"^(python|pip)[23](\.\d\d?)?$", r"\1", typed := word.rpartition("/")[2])
    return typed if name in _KNOWN else "(path)" if "/" in word else "(other)"
