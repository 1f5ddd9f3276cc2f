from bot.cli.arguments import parser_for
from bot.cli.verdicts import Errand, conclude, read_errand


def main(arguments: list[str]) -> int:
    def prepare() -> Errand:
        from bot.agents.request import Request

        values, timeout, quiet = read_errand(parser_for("request", Request), arguments)
        return Errand(Request.load(values).run, timeout, quiet)

    conclude("merge", prepare)
