"""Runs a page of the manual as a reader would: its Python, and those of its shell blocks that fetch their own data."""

import re
import shlex
from pathlib import Path

from click.testing import CliRunner

from pyro_tprior.cli import main

BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def run_page(page):
    """Gives the names that its Python leaves behind, and the commands that were run."""
    names, commands = {"__name__": "manual"}, []
    for language, text in BLOCK.findall(Path(page).read_text("utf-8")):
        if language == "python":
            exec(compile(text, str(page), "exec"), names)
        elif "python -c" in text or commands:
            for program, *arguments in (shlex.split(line, comments=True) for line in text.splitlines()):
                if program == "pyro-tprior":
                    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
                    assert result.exit_code == 0, result.output
                    commands.append(result.stdout)
                elif program != "pip":
                    assert [program, arguments[0]] == ["python", "-c"]
                    exec(arguments[1], {})
    return names, commands
