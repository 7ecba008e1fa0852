import json

import pytest

from vidlpro_jax.commands import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in an empty folder. Returns its JSON, or its error message."""
    monkeypatch.chdir(tmp_path)

    def command(line):
        code, output = main([*line.split(), "--json"]), capsys.readouterr()
        assert code in (0, 2)
        return output.err if code else json.loads(output.out)

    return command
