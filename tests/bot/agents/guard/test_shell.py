import random

import pytest

from bot.agents.guard.rules import Turn
from bot.agents.guard.script import unfold
from bot.agents.guard.wording import refusal
from bot.agents.guard.words import MARK
from bot.agents.polls.first_words import first_word

PIECES = r"""
while until do done if then fi case in esac ;; & | ( ) { } [[ ]] ' " ` \ $( $(( ${ $x x= <<E E < >
# * f() f watch bash -c eval curl -X PUT -d glab mr merge note -m /merge ci api get kubectl logs
grep -e tail é - -- projects/7/jobs
"""


@pytest.mark.parametrize(
    ("text", "commands"),
    [
        (r"""a 'b c' "d \" \e" f\ g h''i "" """, [["a", "b c", 'd " \\e', "f g", "hi", ""]]),
        ("a \\\n  b # c\nd#e", [["a", "b"], ["d#e"]]),
        (r"a $'b\n\'c'", [["a", "b\n'c"]]),
        ("a; b && c || d | e |& f & ! g", [[each] for each in "abcdefg"]),
        ("a 2>&1 >x <y &>>z b", [["a", "b"]]),
        ("a $(b $(c)) `d`", [["c"], ["b", "$(c)"], ["d"], ["a", "$(b $(c))", "`d`"]]),
        ('a "$(b ")")"', [["b", ")"], ["a", '$(b ")")']]),
        ("a <(b) $((1 << 2)) ${c:-d e}", [["b"], ["a", "<(b)", "$((1 << 2))", "${c:-d e}"]]),
        ("a <<X <<'Y' | b\nc\nX\nd\nY\ne", [["a"], ["b"], ["e"]]),
        ("if a; then b; elif c; then d; else e; fi", [[each] for each in "abcde"]),
        ("case x in (a|b) c;; *) d;& esac", [["c"], ["d"]]),
        ("a done fi; 'done'", [["a", "done", "fi"], ["done"]]),
        ("x=(a b) y=1 c", [["c"]]),
        ("x=1; a $x '$x' $y", [[], ["a", "1", "$x", "${y}"]]),
        ("f() { a $1; f; }; f b", [[], ["a", "b"], ["f"]]),
        ("sudo -u me env -i A=1 timeout -k 1 5s nice -n 2 a -u", [["a", "-u"]]),
        ("bash -euo pipefail -c 'a; sh -c b'", [["a"], ["b"]]),
    ],
)
def test_a_line_unfolds_into_the_commands_that_run(text, commands):
    assert [[word.replace(MARK, "") for word in each.words] for each in unfold(text)] == commands


def test_a_jumble_of_shell_is_judged_without_a_fault():
    pieces = [*PIECES.split(), "for i in", "\n", "\0", *[";", "sleep 9;"] * 3]
    chance, refused = random.Random(5), 0
    for _ in range(5000):
        text = chance.choice([" ", " ", ""]).join(chance.choices(pieces, k=chance.randint(1, 9)))
        turn = Turn(chance.choice(["", "sleep 9; "]) + text)
        assert first_word(text)
        if breach := turn.unpinned_merge() or turn.waiting():
            assert MARK not in refusal(breach, turn, {})
            refused += 1
    assert refused > 10
